//! `report.html`.

use crate::Report;

pub fn html(report: &Report) -> String {
    maud::html! { (maud::DOCTYPE) meta charset="utf-8"; pre { (report.terminal(false)) } }
        .into_string()
}
