//! Drawing in place, below what the terminal already shows.
//!
//! Every move is relative, and the cursor rests at the drawing's top. So nothing asks where the
//! cursor is, no terminal mode changes, and a log line pushes the drawing down instead of into it.

use std::io::{self, IsTerminal, Write};

use nix::unistd::{getpgrp, tcgetpgrp};
use ratatui::backend::IntoCrossterm;
use ratatui::buffer::Buffer;
use ratatui::crossterm::cursor::MoveUp;
use ratatui::crossterm::queue;
use ratatui::crossterm::style::{Print, PrintStyledContent};
use ratatui::crossterm::terminal::{
    self, BeginSynchronizedUpdate, Clear, ClearType, EndSynchronizedUpdate,
};
use ratatui::layout::Size;
use ratatui::style::{Color, Style};
use unicode_width::UnicodeWidthStr;

const SMALLEST: Size = Size::new(50, 8);
const WIDEST: u16 = 100;

fn is_in_background() -> bool {
    tcgetpgrp(io::stderr()).is_ok_and(|foreground| foreground != getpgrp())
}

/// The room for a drawing, if standard error is a terminal that is ours to draw on.
pub fn room() -> Option<Size> {
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if !io::stderr().is_terminal() || is_dumb || is_in_background() {
        return None;
    }
    let window = terminal::window_size().ok()?;
    // The last column would wrap, and the cursor has a row to itself.
    (window.columns >= SMALLEST.width && window.rows >= SMALLEST.height)
        .then(|| Size::new((window.columns - 1).min(WIDEST), window.rows - 1))
}

/// Each row's text, in pieces of one style, without the blanks at its end.
pub fn rows(buffer: &Buffer) -> impl Iterator<Item = Vec<(Style, String)>> {
    buffer.content.chunks(buffer.area.width.into()).map(|cells| {
        let used = cells.iter().rposition(|cell| cell.symbol() != " ").map_or(0, |last| last + 1);
        let (mut pieces, mut column) = (Vec::<(Style, String)>::new(), 0);
        while let Some(cell) = cells[..used].get(column) {
            let color = Some(cell.fg).filter(|&color| color != Color::Reset);
            let style = Style { fg: color, ..Style::new().add_modifier(cell.modifier) };
            match pieces.last_mut() {
                Some((last, text)) if *last == style => text.push_str(cell.symbol()),
                _ => pieces.push((style, cell.symbol().into())),
            }
            column += cell.symbol().width().max(1);
        }
        pieces
    })
}

fn encode(buffer: &Buffer) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    queue!(bytes, BeginSynchronizedUpdate, Print('\r'), Clear(ClearType::UntilNewLine))?;
    for pieces in rows(buffer) {
        queue!(bytes, Print("\r\n"))?;
        for (style, text) in pieces {
            queue!(bytes, PrintStyledContent(style.into_crossterm().apply(text)))?;
        }
        queue!(bytes, Clear(ClearType::UntilNewLine))?;
    }
    let back = MoveUp(buffer.area.height);
    queue!(bytes, Clear(ClearType::FromCursorDown), back, Print('\r'), EndSynchronizedUpdate)?;
    Ok(bytes)
}

/// A terminal that has gone takes nothing, which is no reason to end a run: errors are dropped.
#[derive(Default)]
pub struct Canvas {
    is_drawn: bool,
}

impl Canvas {
    pub fn draw(&mut self, buffer: &Buffer) {
        self.is_drawn = true;
        let _ = encode(buffer).and_then(|bytes| io::stderr().write_all(&bytes));
    }

    pub fn erase(&mut self) {
        if std::mem::take(&mut self.is_drawn) && !is_in_background() {
            let _ =
                queue!(io::stderr(), Print('\r'), Clear(ClearType::FromCursorDown), Print('\n'));
        }
    }
}
