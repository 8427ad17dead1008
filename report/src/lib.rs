//! A journal as a terminal report, JSON, CSV and HTML.
