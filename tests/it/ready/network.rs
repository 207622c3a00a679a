//! Ordinary tools and the proxy.
