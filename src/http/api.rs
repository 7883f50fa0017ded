//! Collects routes, and builds the router and `/openapi.json` from the same list.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use axum::Router;
use axum::extract::Request;
use axum::http::{Method, Uri};
use axum::routing::{MethodFilter, MethodRouter, on};
use metrics::Histogram;
use utoipa::PartialSchema;
use utoipa::openapi::{Object, OpenApi};

use super::access::{Access, Role};
use super::input::{self, FromParameters};
use super::operation::Operation;
use super::problem::{Code, HandlerResult, Problem, respond_ok};
use super::storage_check::StorageCheck;
use super::{openapi, telemetry};

pub struct Api {
    access: Arc<Access>,
    storage_check: Option<Arc<StorageCheck>>,
    routes: Vec<(Operation, MethodRouter)>,
    undocumented_routes: Router,
}

/// The state that a route's requests share. axum clones the handler for each request, so this is
/// behind a single `Arc`.
struct Endpoint {
    access: Arc<Access>,
    storage_check: Option<Arc<StorageCheck>>,
    latency: Histogram,
}

/// The request of a route that takes no parameter.
#[derive(serde::Deserialize, utoipa::ToSchema)]
pub struct NoParameters {}

impl Api {
    /// With a `storage_check`, a handler's response is sent only if that check passes.
    pub fn new(access: Access, storage_check: Option<StorageCheck>) -> Self {
        Self {
            access: Arc::new(access),
            storage_check: storage_check.map(Arc::new),
            routes: Vec::new(),
            undocumented_routes: Router::new(),
        }
    }

    /// Adds a route. `handler` receives only authorized, well-formed requests.
    pub fn add<S, T, F>(
        &mut self,
        mut operation: Operation,
        state: &Arc<S>,
        handler: fn(Arc<S>, T) -> F,
    ) -> &mut Operation
    where
        S: Send + Sync + 'static,
        T: FromParameters + PartialSchema + Send + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        operation.request = openapi::build_struct_schema::<T>();
        self.register_route(operation, state, handler)
    }

    /// Replaces the handler of the operation `id`, and keeps its description.
    pub fn replace_handler<S, T, F>(
        &mut self,
        id: &str,
        state: &Arc<S>,
        handler: fn(Arc<S>, T) -> F,
    ) -> &mut Operation
    where
        S: Send + Sync + 'static,
        T: FromParameters + Send + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let index = (self.routes.iter()).position(|(operation, _)| operation.id == id);
        let index = index.unwrap_or_else(|| panic!("operation {id} has not been added"));
        let (operation, _) = self.routes.remove(index);
        self.register_route(operation, state, handler)
    }

    /// Adds a route that has no access check and is absent from `/openapi.json`.
    pub fn add_undocumented(&mut self, path: &str, handler: MethodRouter) {
        let routes = std::mem::take(&mut self.undocumented_routes);
        self.undocumented_routes = routes.route(path, handler);
    }

    fn register_route<S, T, F>(
        &mut self,
        operation: Operation,
        state: &Arc<S>,
        handler: fn(Arc<S>, T) -> F,
    ) -> &mut Operation
    where
        S: Send + Sync + 'static,
        T: FromParameters + Send + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let role = operation.role;
        let changes_state = operation.changes_state;
        let path_field = operation.get_path_field();
        let state = Arc::clone(state);
        let endpoint = Arc::new(Endpoint {
            access: Arc::clone(&self.access),
            storage_check: self.storage_check.clone(),
            latency: telemetry::register_latency_histogram(&operation.method, operation.path),
        });
        let handle_request = move |request: Request| async move {
            let start_time = Instant::now();
            let result = async {
                let (parts, body) = request.into_parts();
                endpoint.access.check_request(role, changes_state, &parts)?;
                let request = input::read_request(path_field, parts, body).await?;
                let check = (endpoint.storage_check.as_deref()).map(StorageCheck::begin_request);
                let result = handler(state, request).await;
                check.map_or(Ok(()), |check| check.verify_storage(changes_state))?;
                result
            }
            .await;
            endpoint.latency.record(start_time.elapsed());
            result
        };
        let method = MethodFilter::try_from(operation.method.clone());
        let route = on(method.expect("the method is standard"), handle_request);
        &mut self.routes.push_mut((operation, route)).0
    }

    pub fn into_router(mut self) -> Router {
        // The document describes its own route, so it is built after that has been added.
        let document = Arc::new(OnceLock::new());
        let operation = Operation::new(Method::GET, "/openapi.json", "openapi")
            .with_summary("This document")
            .with_role(Role::Anyone);
        self.add(operation, &document, get_document).response = Some(Object::new().into());
        let operations: Vec<_> = self.routes.iter().map(|(operation, _)| operation).collect();
        document.get_or_init(|| openapi::build_document(&operations, &self.access));

        let mut router = self.undocumented_routes;
        for (operation, handler) in self.routes {
            router = router.route(operation.path, handler);
        }
        router
            .fallback(reject_path)
            .method_not_allowed_fallback(reject_method)
    }
}

async fn get_document(document: Arc<OnceLock<OpenApi>>, _: NoParameters) -> HandlerResult {
    respond_ok(&document.get())
}

async fn reject_path() -> Problem {
    Problem::new(Code::NotFound, "no such route; /openapi.json lists them")
}

async fn reject_method(method: Method, uri: Uri) -> Problem {
    let hint = match uri.path().starts_with("/deduct_stock") {
        true => "use POST",
        false => "see the Allow header",
    };
    let detail = format!("{method} is not allowed here; {hint}");
    Problem::new(Code::MethodNotAllowed, detail)
}
