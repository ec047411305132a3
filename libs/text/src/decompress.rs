//! Opens gzip, zstd, xz and bzip2 streams by their signatures, whatever the file's name.
//! Every member of a concatenated file is read, zero padding is skipped, and truncation is an error.

use std::io::{self, BufRead, BufReader, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;

/// Large enough to amortise system calls, small enough to stay in the CPU cache.
const BUFFER_BYTES: usize = 256 << 10;

/// The largest window that `zstd --long` writes. The library's default limit is 27.
const ZSTD_MAX_WINDOW_LOG: u32 = 31;

/// The extensions of compressed files.
pub const COMPRESSED_EXTENSIONS: [&str; 5] = ["gz", "zst", "xz", "bz2", "zip"];

/// Every compressed file is longer than this, and a shorter one is indistinguishable from text.
pub(super) const SIGNATURE_BYTES: u64 = 5;

pub(super) type ByteStream = Box<dyn BufRead + Send>;

/// The bytes of `input`, decompressed if they are compressed.
pub fn decompress(input: impl Read + Send + 'static) -> io::Result<ByteStream> {
    let mut input: ByteStream = Box::new(BufReader::with_capacity(BUFFER_BYTES, input));
    let decoder: Box<dyn Read + Send> = match input.fill_buf()? {
        [0x1f, 0x8b, ..] => MultiMemberDecoder::<GzDecoder<_>>::open(input)?,
        // `pzstd` starts its files with a skippable frame.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            MultiMemberDecoder::<zstd::Decoder<_>>::open(input)?
        }
        // Zero padding is part of the xz format.
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(input))
        }
        // The signature is printable, so the first byte of a block or of the trailer must follow it.
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, ..] => {
            MultiMemberDecoder::<BzDecoder<_>>::open(input)?
        }
        _ => return Ok(input),
    };
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, decoder)))
}

/// A decoder that stops at the end of one member.
trait MemberDecoder: Read + Send + Sized + 'static {
    fn open(input: ByteStream) -> io::Result<Self>;
    fn into_input(self) -> ByteStream;
}

impl MemberDecoder for GzDecoder<ByteStream> {
    fn open(input: ByteStream) -> io::Result<Self> {
        Ok(Self::new(input))
    }

    fn into_input(self) -> ByteStream {
        self.into_inner()
    }
}

impl MemberDecoder for BzDecoder<ByteStream> {
    fn open(input: ByteStream) -> io::Result<Self> {
        Ok(Self::new(input))
    }

    fn into_input(self) -> ByteStream {
        self.into_inner()
    }
}

impl MemberDecoder for zstd::Decoder<'static, ByteStream> {
    fn open(input: ByteStream) -> io::Result<Self> {
        let mut decoder = Self::with_buffer(input)?.single_frame();
        decoder.window_log_max(ZSTD_MAX_WINDOW_LOG)?;
        Ok(decoder)
    }

    fn into_input(self) -> ByteStream {
        self.finish()
    }
}

/// Concatenates members. The libraries' own multi-member decoders reject the zero padding that
/// `dd`, tapes and some servers append. It holds `None` after the last member.
struct MultiMemberDecoder<D>(Option<D>);

impl<D: MemberDecoder> MultiMemberDecoder<D> {
    fn open(input: ByteStream) -> io::Result<Box<Self>> {
        Ok(Box::new(Self(Some(D::open(input)?))))
    }
}

impl<D: MemberDecoder> Read for MultiMemberDecoder<D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let byte_count = member.read(buffer)?;
            if byte_count > 0 || buffer.is_empty() {
                return Ok(byte_count);
            }
            let mut input = self.0.take().expect("the loop matched it").into_input();
            if skip_zero_padding(&mut input)? {
                self.0 = Some(D::open(input)?);
            }
        }
        Ok(0)
    }
}

/// Consumes leading zero bytes, and returns whether any input remains.
fn skip_zero_padding(input: &mut ByteStream) -> io::Result<bool> {
    loop {
        let buffer = input.fill_buf()?;
        match buffer.iter().take_while(|&&byte| byte == 0).count() {
            0 => return Ok(!buffer.is_empty()),
            zero_count => input.consume(zero_count),
        }
    }
}
