//! One ordinary gzip stream, deflated on every core.
//!
//! The input is cut at fixed offsets, and each block is primed with the end of the one before it. So the bytes do not
//! depend on the number of cores, and the stream is hardly larger than a serial one.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::thread::{self, JoinHandle};

use flate2::write::DeflateEncoder;
use flate2::{Compress, Compression, Crc, FlushCompress};

const BLOCK: usize = 256 << 10;
/// How far back deflate can refer.
const WINDOW: usize = 32 << 10;
/// On charts and CRDs this is within 5% of the size of Go's default. Level 4 is up to 20% larger, and 6 is 40% slower.
const LEVEL: u32 = 5;
/// Bounds memory on large machines.
const MOST_IN_FLIGHT: usize = 32;
/// Deflate, with no name, time or operating system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];
/// An empty block that is marked as the last.
const LAST_BLOCK: [u8; 2] = [3, 0];

pub struct ParallelGzip<W> {
    out: W,
    /// The end of the previous block, then the block that is being filled.
    buffer: Vec<u8>,
    primer: usize,
    crc: Crc,
    in_flight: VecDeque<JoinHandle<io::Result<Vec<u8>>>>,
    most_in_flight: usize,
}

impl<W: Write> ParallelGzip<W> {
    pub fn new(out: W) -> io::Result<Self> {
        Self::on_cores(out, thread::available_parallelism().map_or(1, usize::from))
    }

    fn on_cores(mut out: W, cores: usize) -> io::Result<Self> {
        out.write_all(&HEADER)?;
        let most_in_flight = (4 * cores).min(MOST_IN_FLIGHT);
        Ok(Self { out, buffer: Vec::new(), primer: 0, crc: Crc::new(), in_flight: VecDeque::new(), most_in_flight })
    }

    pub fn finish(mut self) -> io::Result<W> {
        let last = deflate(&self.buffer, self.primer)?;
        self.drain_to(0)?;
        for part in [&last[..], &LAST_BLOCK, &self.crc.sum().to_le_bytes(), &self.crc.amount().to_le_bytes()] {
            self.out.write_all(part)?;
        }
        Ok(self.out)
    }

    fn start_block(&mut self) -> io::Result<()> {
        let mut next = Vec::with_capacity(WINDOW + BLOCK);
        next.extend_from_slice(&self.buffer[self.buffer.len() - WINDOW..]);
        let (full, primer) = (std::mem::replace(&mut self.buffer, next), std::mem::replace(&mut self.primer, WINDOW));
        // Threads, not a pool: callers may themselves run on a pool, and would wait there for their own work.
        self.in_flight.push_back(thread::Builder::new().spawn(move || deflate(&full, primer))?);
        self.drain_to(self.most_in_flight)
    }

    fn drain_to(&mut self, keep: usize) -> io::Result<()> {
        for block in self.in_flight.drain(..self.in_flight.len().saturating_sub(keep)) {
            self.out.write_all(&block.join().map_err(|_| io::Error::other("a compression thread died"))??)?;
        }
        Ok(())
    }
}

impl<W: Write> Write for ParallelGzip<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = self.primer + BLOCK - self.buffer.len();
        let taken = &bytes[..bytes.len().min(room)];
        self.crc.update(taken);
        self.buffer.extend_from_slice(taken);
        if taken.len() == room {
            self.start_block()?;
        }
        Ok(taken.len())
    }

    /// Does nothing, since ending a block early would change the bytes.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Deflates what follows the first `primer` bytes, and ends on a byte boundary so that blocks can be joined.
fn deflate(buffer: &[u8], primer: usize) -> io::Result<Vec<u8>> {
    let (dictionary, block) = buffer.split_at(primer);
    let level = if is_incompressible(block)? { Compression::none() } else { Compression::new(LEVEL) };
    let mut compress = Compress::new(level, false);
    if !dictionary.is_empty() {
        compress.set_dictionary(dictionary)?;
    }
    let mut out = Vec::with_capacity(block.len() + block.len() / 8 + 128);
    compress.compress_vec(block, &mut out, FlushCompress::Sync)?;
    if out.len() == out.capacity() {
        return Err(io::Error::other("a block grew past deflate's bound"));
    }
    Ok(out)
}

/// Packed charts and model weights are the slowest input to deflate, and gain nothing from it.
fn is_incompressible(block: &[u8]) -> io::Result<bool> {
    let mut counts = [0_usize; 256];
    let sample = block.iter().step_by(61);
    let sampled = sample.len();
    sample.for_each(|byte| counts[usize::from(*byte)] += 1);
    // Text, and the zeros between small files, make some byte far more common than one in 256.
    if counts.iter().any(|count| *count > sampled / 32) {
        return Ok(false);
    }
    // Evenly spread bytes may still repeat.
    let mut trial = DeflateEncoder::new(Vec::new(), Compression::fast());
    let part = &block[..block.len().min(WINDOW)];
    trial.write_all(part)?;
    Ok(trial.finish()?.len() >= part.len())
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use rstest::rstest;

    use super::*;

    fn gzip(input: &[u8], cores: usize, piece: usize) -> Vec<u8> {
        let mut gzip = ParallelGzip::on_cores(Vec::new(), cores).unwrap();
        input.chunks(piece).for_each(|piece| gzip.write_all(piece).unwrap());
        gzip.finish().unwrap()
    }

    fn noise(length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        fastrand::Rng::with_seed(7).fill(&mut bytes);
        bytes
    }

    fn text(length: usize) -> Vec<u8> {
        (0..).flat_map(|n: u32| format!("- name: pod-{n}\n").into_bytes()).take(length).collect()
    }

    #[rstest]
    #[case::empty(Vec::new())]
    #[case::exactly_one_block(text(BLOCK))]
    #[case::mixed([text(3 * BLOCK + 5), noise(2 * BLOCK), text(BLOCK)].concat())]
    fn the_stream_is_one_member_whatever_the_cores_and_write_sizes(#[case] input: Vec<u8>) {
        let packed = gzip(&input, 1, 1000);
        assert!(packed == gzip(&input, 16, 1 << 20));
        let mut unpacked = Vec::new();
        flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut unpacked).unwrap();
        assert!(unpacked == input);
    }

    #[test]
    fn only_noise_is_stored_as_it_is() {
        assert!(is_incompressible(&noise(BLOCK)).unwrap());
        assert!(!is_incompressible(&text(BLOCK)).unwrap());
        assert!(!is_incompressible(&noise(4096).repeat(64)).unwrap());
    }
}
