//! What is lent to a box, and what stays home.
