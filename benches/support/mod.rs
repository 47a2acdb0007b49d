//! A timer, and seeded tensors that start on a cache line.

#![allow(dead_code, reason = "each benchmark uses a part")]

use kernelsmith::{Backend, Element, Error, View, ViewMut};
use std::time::{Duration, Instant};

const ROUNDS: usize = 40;
const BATCH: Duration = Duration::from_millis(2);

pub type Call<'a> = &'a mut dyn FnMut() -> Result<(), Error>;

/// The best time of each call as they take turns, in nanoseconds.
pub fn best<const N: usize>(mut calls: [Call<'_>; N]) -> Result<[f64; N], Error> {
    let (mut best, mut repeats) = ([f64::INFINITY; N], [1_u32; N]);
    for _ in 0..ROUNDS {
        for ((call, best), repeats) in calls.iter_mut().zip(&mut best).zip(&mut repeats) {
            let start = Instant::now();
            (0..*repeats).try_for_each(|_| call())?;
            let each = start.elapsed().as_secs_f64() / f64::from(*repeats);
            *best = best.min(each * 1e9);
            *repeats = (BATCH.as_secs_f64() / each).clamp(1.0, 1e5) as u32;
        }
    }
    Ok(best)
}

/// A dense tensor that owns its elements.
pub struct Data<T> {
    padded: Vec<T>,
    start: usize,
    len: usize,
    shape: Vec<usize>,
}

impl<T: Element + Default> Data<T> {
    /// Calls `next` for each value of `T`, which for a 4-bit dtype is two elements.
    pub fn new(shape: &[usize], next: impl FnMut() -> T) -> Self {
        let len = T::DTYPE.bytes_for(shape.iter().product()) / size_of::<T>();
        let mut padded = vec![T::default(); len + 64];
        let start = padded.as_ptr().align_offset(64);
        padded[start..][..len].fill_with(next);
        Self { padded, start, len, shape: shape.to_vec() }
    }

    pub fn zeros(shape: &[usize]) -> Self {
        Self::new(shape, T::default)
    }

    pub fn slice(&self) -> &[T] {
        &self.padded[self.start..][..self.len]
    }

    pub fn slice_mut(&mut self) -> &mut [T] {
        &mut self.padded[self.start..][..self.len]
    }

    pub fn view(&self) -> View<'_, T> {
        View::new(self.slice(), &self.shape).unwrap()
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::new(&mut self.padded[self.start..][..self.len], &self.shape).unwrap()
    }
}

/// A linear congruential generator, of which only the high bits are used.
#[derive(Default)]
pub struct Random(u64);

impl Random {
    fn next(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        (self.0 >> 32) as u32
    }

    /// In (0, 1].
    fn unit(&mut self) -> f32 {
        ((self.next() >> 8) + 1) as f32 / (1 << 24) as f32
    }

    /// Uniform bytes, each made into a `T`.
    pub fn bytes<T: Element + Default>(&mut self, shape: &[usize], make: fn(u8) -> T) -> Data<T> {
        Data::new(shape, || make((self.next() >> 24) as u8))
    }

    pub fn uniform(&mut self, shape: &[usize], low: f32, high: f32) -> Data<f32> {
        Data::new(shape, || low + (high - low) * self.unit())
    }

    /// Standard normal numbers, by the Box-Muller transform. Beyond a million, they repeat.
    pub fn normal(&mut self, shape: &[usize]) -> Data<f32> {
        let draw =
            |_| (-2.0 * self.unit().ln()).sqrt() * (std::f32::consts::TAU * self.unit()).cos();
        let drawn: Vec<_> = (0..shape.iter().product::<usize>().min(1 << 20)).map(draw).collect();
        let mut numbers = drawn.iter().cycle();
        Data::new(shape, || numbers.next().copied().unwrap_or_default())
    }
}

/// Prints some comparisons.
pub type Group = fn() -> Result<(), Error>;

/// Prints how many times longer a call takes than another, for each unit of their work.
pub fn compare(
    name: &str,
    (call, work): (Call<'_>, usize),
    (other, other_work): (Call<'_>, usize),
) -> Result<(), Error> {
    let [time, other_time] = best([call, other])?;
    let ratio = time / work as f64 / (other_time / other_work as f64);
    println!("{name:<72} {ratio:6.2}  ({:.1} µs, {:.1} µs)", time / 1e3, other_time / 1e3);
    Ok(())
}

/// Runs the groups that the command line names, or else all.
pub fn run_groups(groups: &[(&str, Group)]) -> Result<(), Error> {
    println!("Backend: {}", Backend::selected()?);
    let wanted: Vec<_> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name);
    groups.iter().filter(|(name, _)| is_wanted(name)).try_for_each(|(_, run)| run())
}
