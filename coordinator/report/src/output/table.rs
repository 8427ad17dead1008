//! A table of text, which the terminal, Markdown and HTML each lay out in their own way.

use common::assessment::Outcome;

use crate::text::{ABSENT, plain};

pub struct Table {
    pub title: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    pub note: Option<String>,
}

pub struct Column {
    pub heading: String,
    /// Text is left-aligned and may be shortened. Numbers are right-aligned and never are.
    pub is_text: bool,
}

pub struct Row {
    pub cells: Vec<String>,
    /// The cell that holds its name is coloured.
    pub outcome: Option<Outcome>,
}

impl Table {
    /// A heading that starts with `<` marks a column of text.
    pub fn new(title: &str, headings: &[impl AsRef<str>]) -> Self {
        let column = |heading: &str| Column {
            heading: plain(heading.strip_prefix('<').unwrap_or(heading)),
            is_text: heading.starts_with('<'),
        };
        let columns = headings.iter().map(|it| column(it.as_ref())).collect();
        Self { title: plain(title), columns, rows: Vec::new(), note: None }
    }

    pub fn add(&mut self, cells: impl IntoIterator<Item = String>) {
        self.add_judged(None, cells);
    }

    pub fn add_judged(
        &mut self,
        outcome: Option<Outcome>,
        cells: impl IntoIterator<Item = String>,
    ) {
        self.rows
            .push(Row { cells: cells.into_iter().map(|cell| plain(&cell)).collect(), outcome });
    }

    pub fn add_note(&mut self, note: &str) {
        let earlier = self.note.take().map(|earlier| earlier + " ").unwrap_or_default();
        self.note = Some(earlier + &plain(note));
    }

    /// Drops the empty columns. `None` if there are no rows.
    pub fn finish(mut self) -> Option<Self> {
        for index in (0..self.columns.len()).rev() {
            if self.rows.iter().all(|row| ["", ABSENT].contains(&row.cells[index].as_str())) {
                self.columns.remove(index);
                self.rows.iter_mut().for_each(|row| drop(row.cells.remove(index)));
            }
        }
        (!self.columns.is_empty()).then_some(self)
    }

    pub fn limited_to(mut self, max_rows: usize) -> Self {
        if self.rows.len() > max_rows {
            self.add_note(&format!(
                "{} more rows are in summary.json.",
                self.rows.len() - max_rows
            ));
            self.rows.truncate(max_rows);
        }
        self
    }
}

impl Row {
    pub fn outcome_of(&self, cell: &str) -> Option<Outcome> {
        self.outcome.filter(|outcome| outcome.to_string() == cell)
    }
}
