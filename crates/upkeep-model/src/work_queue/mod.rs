//! Which instances are to be looked at again.

pub mod stop_order;
