//! The `model_api` module.
