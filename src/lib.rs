//! Make for work that is judged by its rows.
