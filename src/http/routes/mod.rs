//! The shop's routes: each one's description, its request, its handler and its response.

mod feed;
mod orders;
pub mod sell;
mod status;
pub mod stock;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use utoipa::openapi::RefOr;
use utoipa::openapi::schema::Schema;

use super::api::Api;
use super::operation::Operation;
use super::telemetry::{DeductionCounters, Telemetry};
use crate::inventory::{AdmissionError, Error, MAX_HOLD_SECONDS, Shop};

const DEFAULT_PAGE_SIZE: u16 = 100;

/// The state that the shop's handlers share.
pub struct ShopState {
    /// Empty while the shop cannot be opened without its ledger.
    inventory: OnceLock<Shop>,
    retention: Duration,
    telemetry: Telemetry,
    deductions: DeductionCounters,
}

impl ShopState {
    pub fn add_routes(api: &mut Api, retention: Duration, telemetry: Telemetry) -> Arc<Self> {
        let shop = Arc::new(Self {
            inventory: OnceLock::new(),
            retention,
            telemetry,
            deductions: DeductionCounters::new("shop"),
        });
        for add_routes in [
            sell::add_routes,
            stock::add_routes,
            orders::add_routes,
            feed::add_routes,
            status::add_routes,
        ] {
            add_routes(api, &shop);
        }
        shop
    }

    /// Until this is called, the routes respond with 503.
    pub fn set_inventory(&self, inventory: Shop) {
        self.inventory.get_or_init(|| inventory);
    }

    pub fn get_inventory(&self) -> Result<&Shop, Error> {
        self.inventory
            .get()
            .ok_or_else(|| AdmissionError::HistoryUnverified.into())
    }

    /// Documents that `hold_seconds` is limited by the shop's retention.
    fn document_hold_limit(&self, operation: &mut Operation) {
        let retention_seconds = self.retention.as_secs();
        let max_seconds = retention_seconds.min(MAX_HOLD_SECONDS.into());
        let field = operation.request.properties.get_mut("hold_seconds");
        let Some(RefOr::T(Schema::Object(field))) = field else {
            panic!("operation {} has no hold_seconds", operation.id);
        };
        field.maximum = Some(max_seconds.into());
    }
}
