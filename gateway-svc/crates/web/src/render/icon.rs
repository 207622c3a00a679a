//! Line icons, on a grid of 24 units. They are decoration, so whatever shows one has its own label.

use maud::{Markup, Render, html};

#[derive(Clone, Copy)]
pub enum Icon {
    Alert,
    Box,
    Branch,
    Chart,
    Check,
    Checklist,
    Chevron,
    Copy,
    Down,
    File,
    Folder,
    Gateway,
    Globe,
    Helper,
    Image,
    Info,
    Logo,
    Menu,
    More,
    Pencil,
    Plug,
    Plus,
    Search,
    Send,
    Shield,
    SignOut,
    Stop,
    Terminal,
    Theme,
    Trash,
}

impl Render for Icon {
    fn render(&self) -> Markup {
        let path = match self {
            Self::Alert => "M12 4 2.5 20h19zM12 10v4M12 17v.1",
            Self::Box => "M12 3 4 7.5v9l8 4.5 8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
            Self::Branch => {
                "M7 3v13M7 16a2.5 2.5 0 1 0 .1 0M17 4a2.5 2.5 0 1 0 .1 0M17 9c0 5-10 2-10 7"
            }
            Self::Chart => "M4 20h16M7 16v-5M12 16V5M17 16V9",
            Self::Check => "m5 12.5 4.5 4.5L19 7.5",
            Self::Checklist => "m4 7 2 2 3-4M13 7h7m-16 10 2 2 3-4M13 17h7",
            Self::Chevron => "m9.5 6 6 6-6 6",
            Self::Copy => "M9 9h11v11H9zM15 5V4H4v11h1",
            Self::Down => "M12 5v14M6 13l6 6 6-6",
            Self::File => "M6 3h8l5 5v13H6zM13.5 3v5.5H19",
            Self::Folder => "M3 5h6l2 3h10v11H3z",
            Self::Gateway => "M5 5h14v10H5zM2.5 19h19",
            Self::Globe => "M12 3a9 9 0 1 0 .1 0M3 12h18M12 3c-5 5-5 13 0 18M12 3c5 5 5 13 0 18",
            Self::Helper => "M12 4a4 4 0 1 0 .1 0M4.5 20c1-7 14-7 15 0",
            Self::Image => "M4 5h16v14H4zM4 16l5-5 6 8M13 15l3-3 4 4M15.5 8.5v.1",
            Self::Info => "M12 3a9 9 0 1 0 .1 0M12 11v5M12 8v.1",
            Self::Logo => {
                "M8 2.5c-4.5 5-4.5 14 0 19 4.5-5 4.5-14 0-19zM19 6.5v11M11.5 9.5H19M11.5 14.5H19"
            }
            Self::Menu => "M4 7h16M4 12h16M4 17h16",
            Self::More => "M5 11a1 1 0 1 0 .1 0M12 11a1 1 0 1 0 .1 0M19 11a1 1 0 1 0 .1 0",
            Self::Pencil => "m4 20 1-5L16 4l4 4L9 19zM13.5 6.5l4 4",
            Self::Plug => "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3",
            Self::Plus => "M12 5v14M5 12h14",
            Self::Search => "M10.5 4a6.5 6.5 0 1 0 .1 0M15.5 15.5 20 20",
            Self::Send => "M12 19V5M6 11l6-6 6 6",
            Self::Shield => "M12 3 5 6v6c0 4 3 7 7 9 4-2 7-5 7-9V6zM12 8v4.5M12 15.5v.1",
            Self::SignOut => "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
            Self::Stop => "M7 7h10v10H7z",
            Self::Terminal => "m5 7 5 5-5 5M13 17h6",
            Self::Theme => "M20 14A8.3 8.3 0 1 1 10 4a7.2 7.2 0 0 0 10 10z",
            Self::Trash => "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5",
        };
        html! { svg.icon viewBox="0 0 24 24" aria-hidden="true" { path d=(path) {} } }
    }
}
