//! Authorization by bearer token, and protection against cross-site requests.

use std::net::IpAddr;
use std::str::FromStr;

use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, Method};
use subtle::ConstantTimeEq;

use super::{Code, Problem};

const SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

/// The role that a route requires of its caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Anyone,
    Seller,
    Admin,
}

/// A secret, which has no `Debug` or `Display` so that it cannot be logged.
#[derive(Clone)]
pub struct Token(String);

#[derive(Debug, thiserror::Error)]
#[error("a token is one or more ASCII characters without spaces")]
pub struct InvalidToken;

impl FromStr for Token {
    type Err = InvalidToken;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A token read from a file often ends in a newline.
        let text = text.trim();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(InvalidToken);
        }
        Ok(Self(text.to_owned()))
    }
}

/// An instance's access rules. With no tokens, every caller has every role.
#[derive(Clone, Default)]
pub struct Access {
    /// Tokens that may sell and read. Several are accepted, so that they can be rotated.
    pub tokens: Vec<Token>,
    /// Tokens that may also change stock.
    pub admin_tokens: Vec<Token>,
    /// Allows selling and reading without a token, even if there is an admin token.
    pub allow_anonymous: bool,
}

impl Access {
    fn has_tokens(&self) -> bool {
        !self.tokens.is_empty() || !self.admin_tokens.is_empty()
    }

    pub(super) fn needs_token(&self, role: Role) -> bool {
        match role {
            Role::Anyone => false,
            Role::Seller => self.has_tokens() && !self.allow_anonymous,
            Role::Admin => self.has_tokens(),
        }
    }

    pub(super) fn check_request(
        &self,
        role: Role,
        changes_state: bool,
        request: &Parts,
    ) -> Result<(), Problem> {
        if changes_state {
            // axum routes HEAD to the GET handler, and would discard a sale's response body.
            if request.method == Method::HEAD {
                let detail = "HEAD is not allowed here; use POST";
                return Err(Problem::new(Code::MethodNotAllowed, detail));
            }
            self.reject_cross_site_request(&request.method, &request.headers)?;
        }
        self.authorize(role, &request.headers)
    }

    fn authorize(&self, role: Role, headers: &HeaderMap) -> Result<(), Problem> {
        if !self.needs_token(role) {
            return Ok(());
        }
        let presented = headers.get(AUTHORIZATION).and_then(|value| {
            let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
            scheme
                .eq_ignore_ascii_case("bearer")
                .then_some(token.trim())
        });
        // A missing token matches nothing, since no configured token is empty.
        let presented = presented.unwrap_or_default().as_bytes();
        let is_listed_in = |tokens: &[Token]| {
            (tokens.iter()).any(|Token(token)| token.as_bytes().ct_eq(presented).into())
        };
        match (
            is_listed_in(&self.admin_tokens),
            is_listed_in(&self.tokens),
            role,
        ) {
            (true, ..) | (_, true, Role::Seller) => Ok(()),
            (_, true, _) => Err(Problem::new(
                Code::Forbidden,
                "changing stock needs the server's --admin-token",
            )),
            _ => Err(Problem::new(
                Code::Unauthorized,
                "send a valid token as Authorization: Bearer TOKEN",
            )),
        }
    }

    /// Rejects a state-changing request that a browser sent for another origin.
    pub fn reject_cross_site_request(
        &self,
        method: &Method,
        headers: &HeaderMap,
    ) -> Result<(), Problem> {
        let origin = headers.get(ORIGIN);
        let host = || headers.get(HOST).and_then(|host| host.to_str().ok());

        let is_cross_site = headers
            .get(SEC_FETCH_SITE)
            .is_some_and(|site| site != "same-origin" && site != "none");
        let is_cross_origin = origin.is_some_and(|origin| {
            let authority = origin
                .to_str()
                .ok()
                .and_then(|origin| origin.split_once("://"));
            !authority
                .zip(host())
                .is_some_and(|((_, authority), host)| authority.eq_ignore_ascii_case(host))
        });
        if is_cross_site || is_cross_origin {
            return Err(Problem::new(
                Code::Forbidden,
                "another site's page may not change anything here",
            ));
        }

        // DNS rebinding: a site points its own name at this machine, so its page counts as the same
        // origin. It cannot know a token. If none is required, the name in `Host` identifies it.
        // Such a page sends `Origin` with every method but GET.
        let may_be_from_browser =
            origin.is_some() || (method == Method::GET && !self.allow_anonymous);
        if may_be_from_browser
            && !self.needs_token(Role::Seller)
            && !host().is_none_or(is_localhost_or_address)
        {
            return Err(Problem::new(
                Code::Forbidden,
                "without a token, reach this server as localhost or by its IP address",
            ));
        }
        Ok(())
    }
}

fn is_localhost_or_address(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
