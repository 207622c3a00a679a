//! The one HTML document. It is served before any login is checked, so it holds no data.

use maud::{DOCTYPE, Markup, html};

use super::icon::Icon;
use crate::{action::UiAction, assets, page_route::PageRoute};

/// `key` is given once, in answer to a login code, for the script to store.
pub fn page(key: Option<&str>) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" data-version=(*assets::VERSION) {
            head {
                meta charset="utf-8";
                meta name="viewport"
                    content="width=device-width, initial-scale=1, \
                        interactive-widget=resizes-content";
                @if let Some(key) = key { meta name="key" content=(key); }
                title { "Outrigger" }
                link rel="icon" href=(assets::url("icon.svg"));
                // This script is not a module, so that it runs before the first paint.
                script src=(assets::url("theme.js")) {}
                @for name in assets::names_ending_in(".css") {
                    link rel="stylesheet" href=(assets::url(name));
                }
                @for name in assets::names_ending_in(".js").filter(|name| *name != "theme.js") {
                    link rel="modulepreload" href=(assets::url(name));
                }
                script type="module" src=(assets::url("main.js")) {}
            }
            body {
                noscript { p.empty { "Outrigger's web UI needs JavaScript." } }
                (sign_in())
                #app hidden {
                    button.button.skip type="button" data-do="skip" { "Skip to the page" }
                    (sidebar())
                    .scrim data-do="sidebar" {}
                    main #main tabindex="-1" {
                        p #offline role="status" hidden {
                            span.spinner {} "Reconnecting to the Gateway…"
                        }
                        #page {}
                    }
                }
                dialog #dialog aria-labelledby="dialog-title" {}
                #toasts role="status" {}
            }
        }
    }
}

fn sign_in() -> Markup {
    html! {
        main #sign-in.empty hidden {
            .mark { (Icon::Logo) }
            h1 { "Sign in to Outrigger" }
            p #spent hidden { "That link has been used or has expired." }
            p { "Run this on the Gateway's machine. It makes a link that signs one browser in." }
            pre { code { "gateway-svc open" } }
        }
    }
}

fn sidebar() -> Markup {
    let sign_out = UiAction::SignOut { everywhere: false };
    let sign_out_all = UiAction::SignOut { everywhere: true };
    html! {
        nav #sidebar aria-label="Sessions" {
            .brand {
                (Icon::Logo) strong { "Outrigger" }
                button.icon-button type="button" data-do="theme"
                    aria-label="Switch between light and dark" title="Light or dark" {
                    (Icon::Theme)
                }
                details.menu {
                    summary.icon-button aria-label="Sign out" title="Sign out" { (Icon::SignOut) }
                    .menu-items {
                        button type="button" data-action=(sign_out) { "Sign out" }
                        button type="button" data-action=(sign_out_all) { "Sign out all browsers" }
                    }
                }
            }
            a.nav-link href=(PageRoute::NewSession) { (Icon::Plus) "New session" }
            label.search {
                (Icon::Search)
                input #search type="search" placeholder="Search" aria-label="Search sessions"
                    autocomplete="off" maxlength="200";
            }
            #sessions {}
            #gateway {}
        }
    }
}
