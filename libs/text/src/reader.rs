//! Streams any text file as validated UTF-8 lines, a block at a time.
//! LF ends a line, and CRs before it are dropped. CR alone ends lines only in a file that has no LF.

use std::{fs::File, io::Read, os::unix::fs::FileExt, path::Path};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use super::{
    Block,
    archive::{ZIP_SIGNATURES, ZipMember},
    decompress::{ByteStream, COMPRESSED_EXTENSIONS, SIGNATURE_BYTES, decompress},
};

/// A line is held in memory whole, so its length is limited.
const MAX_LINE_MIB: usize = 256;

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// A text being read. It may be compressed, and a byte-order mark decides its encoding.
pub struct Reader {
    name: String,
    /// The name of the file being read, if the input is a zip archive.
    member_name: Option<String>,
    bytes: ByteStream,
    /// `None` once the input has ended or failed.
    decoder: Option<Decoder>,
    /// The start of a line whose end has not been decoded yet.
    pending: String,
    /// Why the input failed. It is reported after the valid lines that precede it.
    failure: Option<String>,
    line_count: u64,
    /// The number of the last non-blank line so far, if trailing blank lines are optional.
    pub(super) last_nonblank_line: Option<u64>,
}

impl Reader {
    /// Opens a file that is UTF-8 or starts with a byte-order mark.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        ensure!(
            !COMPRESSED_EXTENSIONS.contains(&&*extension)
                || file.metadata()?.len() >= SIGNATURE_BYTES,
            "{name}: the file is truncated, as it is too short to be compressed. Fetch it again"
        );
        let mut signature = [0; 4];
        if file.read_exact_at(&mut signature, 0).is_ok() && ZIP_SIGNATURES.contains(&&signature) {
            let member = ZipMember::open(file).with_context(|| format!("cannot read {name}"))?;
            let member_name = Some(member.name.clone());
            return Ok(Self { member_name, ..Self::new(name, member, UTF_8)? });
        }
        Self::new(name, file, UTF_8)
    }

    /// Reads standard input. A line is returned as soon as it has arrived.
    pub fn stdin() -> Result<Self> {
        Self::new("standard input", std::io::stdin(), UTF_8)
    }

    /// Reads any stream. Errors call it `name`.
    pub fn new(
        name: impl Into<String>,
        input: impl Read + Send + 'static,
        encoding: &'static Encoding,
    ) -> Result<Self> {
        let name = name.into();
        Ok(Self {
            bytes: decompress(input).with_context(|| format!("cannot read {name}"))?,
            name,
            member_name: None,
            decoder: Some(encoding.new_decoder()),
            pending: String::new(),
            failure: None,
            line_count: 0,
            last_nonblank_line: None,
        })
    }

    /// Sets the name that errors use.
    pub fn named(self, name: impl Into<String>) -> Self {
        let name = name.into();
        Self { name, ..self }
    }

    /// Sets the encoding that applies if there is no byte-order mark. Call it before reading.
    pub fn with_encoding(self, encoding: &'static Encoding) -> Self {
        Self { decoder: self.decoder.map(|_| encoding.new_decoder()), ..self }
    }

    /// Lets an [`AlignedReader`](crate::AlignedReader) ignore surplus blank lines at the end, if
    /// all its texts have their last non-blank line at the same line number.
    pub fn with_optional_trailing_blank_lines(self) -> Self {
        Self { last_nonblank_line: Some(0), ..self }
    }

    /// The name that errors use.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of the file being read, if the input is a zip archive.
    pub fn get_member_name(&self) -> Option<&str> {
        self.member_name.as_deref()
    }

    /// The next buffer of decompressed, undecoded bytes, without consuming it. It is empty at the
    /// end of the input, and after an I/O error, which [`next_block`](Self::next_block) reports.
    pub fn peek_bytes(&mut self) -> &[u8] {
        self.bytes.fill_buf().unwrap_or_else(|error| {
            self.decoder = None;
            self.failure = Some(describe_io_error(&error));
            &[]
        })
    }

    /// The next lines, or `None` at the end of the text. An error comes after all the valid lines
    /// that precede it.
    pub fn next_block(&mut self) -> Result<Option<Block>> {
        while self.decoder.is_some() {
            let scanned_length = self.pending.len();
            self.decode_next_buffer();
            if let Some(end) = memchr::memrchr(b'\n', &self.pending.as_bytes()[scanned_length..]) {
                let rest = self.pending.split_off(scanned_length + end + 1);
                let text = std::mem::replace(&mut self.pending, rest);
                return Ok(Some(self.build_block(text)));
            }
            if self.pending.len() > MAX_LINE_MIB << 20 {
                self.record_failure(format!(
                    "the line is longer than the limit of {MAX_LINE_MIB} MiB. \
                     Put one sentence on each line"
                ));
            }
        }
        if let Some(failure) = &self.failure {
            bail!("{}, line {}: {failure}", self.name, self.line_count + 1);
        }
        let mut text = std::mem::take(&mut self.pending);
        if text.trim_start_matches(BYTE_ORDER_MARK).is_empty() {
            return Ok(None);
        }
        if self.line_count == 0 {
            text = text.strip_suffix('\r').unwrap_or(&text).replace('\r', "\n");
        }
        Ok(Some(self.build_block(text + "\n")))
    }

    /// The remaining lines, without their line ends. Ends after the first error.
    pub fn lines(mut self) -> impl Iterator<Item = Result<String>> + Send {
        let mut has_failed = false;
        let blocks = std::iter::from_fn(move || {
            let next = (!has_failed).then(|| self.next_block())?;
            has_failed = next.is_err();
            next.transpose()
        });
        blocks.flat_map(|block| match block {
            Ok(block) => block.lines().map(|line| Ok(line.to_owned())).collect(),
            Err(error) => vec![Err(error)],
        })
    }

    /// Reads the remaining input, and returns the number of lines in the whole text.
    pub fn skip_to_end(&mut self) -> Result<u64> {
        while self.next_block()?.is_some() {}
        Ok(self.line_count)
    }

    /// Appends one buffer of input to `pending`, up to its first invalid byte.
    fn decode_next_buffer(&mut self) {
        let Some(decoder) = &mut self.decoder else {
            return;
        };
        let input = match self.bytes.fill_buf() {
            Ok(input) => input,
            Err(error) => return self.record_failure(describe_io_error(&error)),
        };
        let (start, is_last) = (self.pending.len(), input.is_empty());
        let capacity = decoder.max_utf8_buffer_length_without_replacement(input.len());
        self.pending.reserve(capacity.expect("a buffer is far smaller than the address space"));
        let (result, consumed) =
            decoder.decode_to_string_without_replacement(input, &mut self.pending, is_last);
        self.bytes.consume(consumed);
        if let Some(index) = memchr::memchr(0, &self.pending.as_bytes()[start..]) {
            self.pending.truncate(start + index);
            self.record_failure(
                "a NUL byte, so this is not plain text. Unpack an archive first; \
                 for UTF-16 with no byte-order mark, set `encoding: utf-16le` in a `read` stage",
            );
        } else if let DecoderResult::Malformed(..) = result {
            let encoding = decoder.encoding().name();
            self.record_failure(format!(
                "these bytes are not valid {encoding}. If the file is in another encoding, \
                 name it in a `read` stage, such as `encoding: windows-1252`"
            ));
        } else if is_last {
            self.decoder = None;
        }
    }

    fn record_failure(&mut self, message: impl Into<String>) {
        self.decoder = None;
        self.failure = Some(message.into());
    }

    fn build_block(&mut self, mut text: String) -> Block {
        let bytes = text.as_bytes();
        if memchr::memchr(b'\r', bytes).is_some()
            || memchr::memmem::find(bytes, BYTE_ORDER_MARK.as_bytes()).is_some()
        {
            text = strip_line_markers(&text);
        }
        let block = Block::new(text, self.line_count);
        if let Some(line) = &mut self.last_nonblank_line
            && let Some(index) = (0..block.len()).rfind(|&row| !block.line(row).trim().is_empty())
        {
            *line = self.line_count + index as u64 + 1;
        }
        self.line_count += block.len() as u64;
        block
    }
}

fn describe_io_error(error: &std::io::Error) -> String {
    format!("the file is truncated or damaged ({error}). Fetch it again")
}

/// Removes each line's trailing CRs, and the leading byte-order marks that `cat` of files leaves.
fn strip_line_markers(text: &str) -> String {
    let mut stripped = String::with_capacity(text.len());
    for line in text.split_terminator('\n') {
        stripped.push_str(line.trim_start_matches(BYTE_ORDER_MARK).trim_end_matches('\r'));
        stripped.push('\n');
    }
    stripped
}
