//! Cuts the bytes of an HTTP/1.1 response into its head and its body, without copying the body.

use std::mem::MaybeUninit;

use http::StatusCode;
use httparse::{Header, ParserConfig, Status};

/// The longest head, and the longest line around a chunk.
pub const MAX_HEAD_BYTES: usize = 256 << 10;
const MAX_HEADERS: usize = 256;

#[derive(Debug)]
pub enum Part<'a> {
    Head(StatusCode, &'a [Header<'a>]),
    Data(&'a [u8]),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotHttp {
    #[error(transparent)]
    Head(#[from] httparse::Error),
    #[error("invalid content length")]
    Length,
    #[error("invalid chunk")]
    Chunk,
    #[error("a head or chunk line is over {} KiB long", MAX_HEAD_BYTES >> 10)]
    TooLong,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Expecting {
    #[default]
    Head,
    Bytes(u64),
    Close,
    ChunkSize,
    ChunkBytes(u64),
    ChunkEnd,
    Trailer,
    Nothing,
}

/// Reads one response, passing over any interim ones before it.
#[derive(Default)]
pub struct ResponseReader {
    expecting: Expecting,
    /// The start of a head or of a line.
    unfinished: Vec<u8>,
    keeps_alive: bool,
}

impl ResponseReader {
    /// Whatever came before an error has been passed on.
    pub fn feed(&mut self, mut rest: &[u8], mut on_part: impl FnMut(Part)) -> Result<(), NotHttp> {
        while !rest.is_empty() {
            let used = match self.expecting {
                Expecting::Head => self.read_head(rest, &mut on_part)?,
                Expecting::Bytes(left) | Expecting::ChunkBytes(left) => {
                    let used = left.min(rest.len() as u64);
                    self.expecting = match (self.expecting, left - used) {
                        (Expecting::Bytes(_), 0) => Expecting::Nothing,
                        (Expecting::Bytes(_), left) => Expecting::Bytes(left),
                        (_, 0) => Expecting::ChunkEnd,
                        (_, left) => Expecting::ChunkBytes(left),
                    };
                    on_part(Part::Data(&rest[..used as usize]));
                    used as usize
                }
                Expecting::Close => {
                    on_part(Part::Data(rest));
                    rest.len()
                }
                Expecting::ChunkSize | Expecting::ChunkEnd | Expecting::Trailer => {
                    self.read_line(rest)?
                }
                Expecting::Nothing => {
                    // The next response could not be told from these bytes.
                    self.keeps_alive = false;
                    rest.len()
                }
            };
            rest = &rest[used..];
        }
        Ok(())
    }

    pub fn has_ended(&self) -> bool {
        self.expecting == Expecting::Nothing
    }

    /// Whether the body has no length, so that the connection's close is its proper end.
    pub fn ends_with_close(&self) -> bool {
        self.expecting == Expecting::Close
    }

    /// Whether the connection can now carry another request.
    pub fn leaves_connection_open(&self) -> bool {
        self.has_ended() && self.keeps_alive
    }

    /// Gives how many of the bytes it used.
    fn read_head(&mut self, bytes: &[u8], on_part: impl FnOnce(Part)) -> Result<usize, NotHttp> {
        let earlier = self.unfinished.len();
        if earlier == 0 && matches!(bytes[0], b'\r' | b'\n') {
            return Ok(1);
        }
        if earlier > 0 {
            self.keep(bytes)?;
            // Parsing only at line ends keeps a head that trickles in from costing its square.
            if !bytes.contains(&b'\n') {
                return Ok(bytes.len());
            }
        }
        let joined = std::mem::take(&mut self.unfinished);
        let start = if earlier == 0 { bytes } else { &joined };
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut []);
        let parsed = ParserConfig::default().parse_response_with_uninit_headers(
            &mut head,
            start,
            &mut headers,
        );
        let Status::Complete(length) = parsed? else {
            self.keep(start)?;
            return Ok(bytes.len());
        };
        let status = head.code.and_then(|code| StatusCode::from_u16(code).ok());
        let status = status.ok_or(httparse::Error::Status)?;
        if !status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS {
            let says = |word: &[u8]| {
                list(head.headers, "connection").any(|item| item.eq_ignore_ascii_case(word))
            };
            self.keeps_alive = (head.version == Some(1) || says(b"keep-alive"))
                && !says(b"close")
                && !status.is_informational();
            self.expecting = body_after(status, head.headers)?;
            on_part(Part::Head(status, head.headers));
        }
        Ok(length - earlier)
    }

    /// Gives how many of the bytes it used.
    fn read_line(&mut self, bytes: &[u8]) -> Result<usize, NotHttp> {
        // These lines are a few bytes long, too short for a vector search to pay.
        let Some(end) = bytes.iter().position(|&byte| byte == b'\n') else {
            self.keep(bytes)?;
            return Ok(bytes.len());
        };
        let mut line = &bytes[..=end];
        if !self.unfinished.is_empty() {
            self.keep(line)?;
            line = &self.unfinished;
        }
        self.expecting = match (self.expecting, line) {
            (Expecting::ChunkEnd, b"\r\n") => Expecting::ChunkSize,
            (Expecting::Trailer, b"\r\n") => Expecting::Nothing,
            (Expecting::Trailer, _) => Expecting::Trailer,
            // httparse would take a line with no digits for the last chunk.
            (Expecting::ChunkSize, [first, ..]) if first.is_ascii_hexdigit() => {
                match httparse::parse_chunk_size(line) {
                    Ok(Status::Complete((_, 0))) => Expecting::Trailer,
                    Ok(Status::Complete((_, size))) => Expecting::ChunkBytes(size),
                    Ok(Status::Partial) | Err(_) => return Err(NotHttp::Chunk),
                }
            }
            _ => return Err(NotHttp::Chunk),
        };
        self.unfinished.clear();
        Ok(end + 1)
    }

    fn keep(&mut self, bytes: &[u8]) -> Result<(), NotHttp> {
        if self.unfinished.len() > MAX_HEAD_BYTES {
            return Err(NotHttp::TooLong);
        }
        self.unfinished.extend_from_slice(bytes);
        Ok(())
    }
}

/// RFC 9112, section 6.3.
fn body_after(status: StatusCode, headers: &[Header]) -> Result<Expecting, NotHttp> {
    if matches!(status.as_u16(), 101 | 204 | 304) {
        return Ok(Expecting::Nothing);
    }
    if let Some(coding) = list(headers, "transfer-encoding").last() {
        let is_chunked = coding.eq_ignore_ascii_case(b"chunked");
        return Ok(if is_chunked { Expecting::ChunkSize } else { Expecting::Close });
    }
    let mut lengths =
        list(headers, "content-length").map(|text| str::from_utf8(text).ok()?.parse::<u64>().ok());
    let Some(first) = lengths.next() else { return Ok(Expecting::Close) };
    match first.filter(|_| lengths.all(|length| length == first)) {
        Some(0) => Ok(Expecting::Nothing),
        Some(length) => Ok(Expecting::Bytes(length)),
        None => Err(NotHttp::Length),
    }
}

/// The comma-separated items of every header with this name.
fn list<'a>(headers: &'a [Header], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let named = headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
    named.flat_map(|header| header.value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}
