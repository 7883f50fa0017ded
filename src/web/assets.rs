//! The page's files, built into the binary.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::get;

const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// A path under `assets/`, and the file's text.
pub(super) type Asset = (&'static str, &'static str);

macro_rules! embed {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("assets/", $path)))),*]
    };
}

/// What the page and the report share. Each module comes after those that it imports.
pub(super) const SHARED: &[Asset] = embed![
    "css/base.css",
    "css/controls.css",
    "css/results.css",
    "ui/dom.js",
    "ui/format.js",
    "ui/notice.js",
    "ui/verdict.js",
    "ui/settings.js",
    "ui/bars.js",
    "ui/curves.js",
    "ui/results.js",
];

/// What the page shares with the report of a check.
pub(super) const TIMELINE: &[Asset] = embed!["css/timeline.css", "ui/steps.js", "ui/timeline.js"];

const PAGE: &[Asset] = embed![
    "icon.svg",
    "css/code.css",
    "css/game.css",
    "css/lane.css",
    "css/lessons.css",
    "css/matrix.css",
    "css/race.css",
    "api.js",
    "app.js",
    "history.js",
    "theme.js",
    "ui/clicks.js",
    "ui/commands.js",
    "ui/lane.js",
    "ui/source.js",
    "ui/subject.js",
    "views/board.js",
    "views/game.js",
    "views/game-session.js",
    "views/instance.js",
    "views/lessons.js",
    "views/matrix.js",
    "views/own-load.js",
    "views/player.js",
    "views/race-form.js",
    "views/race.js",
];

/// `GET /` and its files.
pub(super) fn build_router() -> Router {
    let home = ("/".to_owned(), "html", include_str!("assets/index.html"));
    let others = SHARED
        .iter()
        .chain(TIMELINE)
        .chain(PAGE)
        .map(|&(path, text)| {
            let extension = path.rsplit('.').next().unwrap_or_default();
            (format!("/page/{path}"), extension, text)
        });
    let mut router = Router::new();
    for (path, extension, text) in others.chain([home]) {
        let content_type = match extension {
            "html" => "text/html; charset=utf-8",
            "css" => "text/css; charset=utf-8",
            "svg" => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        let headers = [
            (CONTENT_TYPE, content_type),
            (CONTENT_SECURITY_POLICY, SECURITY_POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router = router.route(&path, get(async move || (headers, text)));
    }
    router
}
