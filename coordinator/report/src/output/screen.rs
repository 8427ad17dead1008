//! Paragraphs and tables, laid out for a terminal 80 columns wide.

use common::assessment::Outcome;
use unicode_width::UnicodeWidthStr;

use super::table::Table;
use crate::text::{plain, shorten, wrap};

pub const WIDTH: usize = 80;
pub const INDENT: &str = "  ";
const GAP: &str = "  ";
const MAX_LINES_OF_TEXT: usize = 12;
/// A column of text is shortened to no less than this.
const MIN_TEXT_WIDTH: usize = 18;
/// A last column of text that is any wider holds sentences.
const MAX_WORD_WIDTH: usize = 14;
/// One that has less room than this goes under its row.
const MIN_WRAPPED_WIDTH: usize = 30;

/// The parameters of an SGR escape sequence.
pub type Style = &'static str;
pub const BOLD: Style = "1";
pub const DIM: Style = "2";
pub const RED: Style = "1;31";
pub const GREEN: Style = "1;32";
pub const YELLOW: Style = "1;33";

#[derive(Default)]
pub struct Screen {
    pub text: String,
    pub color: bool,
}

/// The width of each column, and of the gap between two.
struct Widths {
    columns: Vec<usize>,
    gap: usize,
}

impl Widths {
    fn of_line(&self, columns: impl Iterator<Item = usize>) -> usize {
        columns.map(|index| self.columns[index] + self.gap).sum::<usize>() + INDENT.len() - self.gap
    }

    fn total(&self) -> usize {
        self.of_line(0..self.columns.len())
    }

    /// Headings wrap first, then the gaps narrow, and then names are shortened. A number never is.
    fn fit(table: &Table, columns: usize) -> Self {
        let widest = |index: usize| table.rows.iter().map(|it| it.cells[index].width()).max();
        let with = |of_heading: fn(&str) -> usize, gap| {
            let headings = table.columns[..columns].iter().map(|it| of_heading(&it.heading));
            let widths = headings.enumerate().map(|(index, it)| it.max(widest(index).unwrap_or(0)));
            Self { columns: widths.map(|width| width.min(WIDTH / 2)).collect(), gap }
        };
        let wrapped = |heading: &str| heading.split(' ').map(|it| it.width()).max().unwrap_or(0);
        let roomy = [with(|heading| heading.width(), GAP.len()), with(wrapped, GAP.len())];
        if let Some(widths) = roomy.into_iter().find(|it| it.total() <= WIDTH) {
            return widths;
        }
        let mut widths = with(wrapped, 1);
        while widths.total() > WIDTH {
            let words = widths.columns.iter_mut().zip(&table.columns).filter(|(_, it)| it.is_text);
            match words.map(|(width, _)| width).max().filter(|width| **width > MIN_TEXT_WIDTH) {
                Some(width) => *width -= 1,
                None => return Self { gap: GAP.len(), ..widths },
            }
        }
        widths
    }

    /// Columns that are too many for a line go on in another block, after the first `keys` again.
    fn blocks(&self, keys: usize) -> Vec<Vec<usize>> {
        let mut blocks = vec![Vec::new()];
        for index in 0..self.columns.len() {
            let last = blocks.last_mut().expect("there is always one");
            if self.of_line(last.iter().copied().chain([index])) > WIDTH && last.len() > keys {
                blocks.push((0..keys).chain([index]).collect());
            } else {
                last.push(index);
            }
        }
        blocks
    }
}

impl Screen {
    fn paint(&self, style: Style, text: &str) -> String {
        let is_painted = self.color && !text.trim().is_empty();
        if is_painted { format!("\x1b[{style}m{text}\x1b[0m") } else { text.into() }
    }

    pub fn line(&mut self, line: &str) {
        self.text.extend([line.trim_end(), "\n"]);
    }

    /// Wrapped text, with a hanging indent the width of `lead`.
    pub fn paragraph(&mut self, style: Style, lead: &str, text: &str) {
        let columns = WIDTH - lead.width();
        let text = shorten(&plain(text), columns * MAX_LINES_OF_TEXT);
        for (index, line) in wrap(&text, columns).iter().enumerate() {
            let lead = if index == 0 { self.paint(style, lead) } else { " ".repeat(lead.width()) };
            self.line(&(lead + line));
        }
    }

    pub fn heading(&mut self, title: &str) {
        self.line("");
        self.line(&self.paint(BOLD, &shorten(&plain(title), WIDTH)));
    }

    /// Labelled lines, with their text aligned.
    pub fn facts(&mut self, lines: &[(&str, String)]) {
        let width = lines.iter().map(|(label, _)| label.width()).max().unwrap_or(0);
        for (label, line) in lines {
            self.paragraph(DIM, &format!("{INDENT}{label:<width$}{GAP}"), line);
        }
    }

    pub fn table(&mut self, table: &Table) {
        self.heading(&table.title);
        self.grid(table);
        if let Some(note) = &table.note {
            self.paragraph(DIM, INDENT, note);
        }
    }

    /// A table's headings and rows.
    pub fn grid(&mut self, table: &Table) {
        // Shortening a sentence would lose its meaning, so a long last column wraps.
        let last = table.columns.len() - 1;
        let longest = table.rows.iter().map(|row| row.cells[last].width()).max().unwrap_or(0);
        let has_sentences = last > 0 && table.columns[last].is_text && longest > MAX_WORD_WIDTH;
        let mut widths = Widths::fit(table, last + usize::from(!has_sentences));
        let room = WIDTH.saturating_sub(widths.total() + widths.gap);
        let is_beside = has_sentences && room >= MIN_WRAPPED_WIDTH.min(longest);
        widths.columns.extend(is_beside.then_some(room));
        let keys = table.columns.iter().take(2).take_while(|column| column.is_text).count();
        let blocks = widths.blocks(keys.max(1));
        for (place, block) in blocks.iter().enumerate() {
            let headings =
                block.iter().map(|&it| wrap(&table.columns[it].heading, widths.columns[it]));
            let mut headings = Vec::from_iter(headings);
            let height = headings.iter().map(Vec::len).max().unwrap_or(0);
            for lines in &mut headings {
                lines.splice(..0, vec![String::new(); height - lines.len()]);
            }
            self.cells(table, block, &widths, &headings, |_| Some(DIM));
            for row in &table.rows {
                let lines = |&index: &usize| match is_beside && index == last {
                    true => wrap(&shorten(&row.cells[last], room * MAX_LINES_OF_TEXT), room),
                    false => vec![shorten(&row.cells[index], widths.columns[index])],
                };
                self.cells(table, block, &widths, &Vec::from_iter(block.iter().map(lines)), |it| {
                    row.outcome_of(it).map(|outcome| match outcome {
                        Outcome::Met => GREEN,
                        Outcome::Undecided => YELLOW,
                        Outcome::Missed => RED,
                    })
                });
                if has_sentences && !is_beside && place + 1 == blocks.len() {
                    self.paragraph(DIM, &INDENT.repeat(3), &row.cells[last]);
                }
            }
        }
    }

    /// One row of a block, in which each cell has some lines.
    fn cells(
        &mut self,
        table: &Table,
        block: &[usize],
        widths: &Widths,
        cells: &[Vec<String>],
        style: impl Fn(&str) -> Option<Style>,
    ) {
        for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let laid_out = block.iter().zip(cells).map(|(&index, lines)| {
                let cell = lines.get(line).map_or("", String::as_str);
                let padding = " ".repeat(widths.columns[index].saturating_sub(cell.width()));
                let cell = style(cell).map_or(cell.into(), |style| self.paint(style, cell));
                if table.columns[index].is_text { cell + &padding } else { padding + &cell }
            });
            self.line(&format!("{INDENT}{}", Vec::from_iter(laid_out).join(&GAP[..widths.gap])));
        }
    }
}

impl Table {
    /// Its headings and all its rows, in aligned columns without colour.
    pub fn text(&self) -> String {
        let mut screen = Screen::default();
        screen.grid(self);
        screen.text
    }
}
