//! Files' times in a box with lent build output.
