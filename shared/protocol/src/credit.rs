//! Credit windows: how many message bytes a stream may still send.
