//! Chooses each next token. Kernels do all the arithmetic, so a seed gives the same text on every CPU.

use anyhow::{Result, ensure};
use kernelsmith::ViewMut;
use kernelsmith_models::Device;

kernelsmith::kernel! {
    /// Spreads each of 32 bits over all of them. The constants are those of MurmurHash3's finalizer.
    fn mix(bits) {
        let a = bits & 0xffffffff;
        let b = (a ^ a >> 16) * 0x85ebca6b & 0xffffffff;
        let c = (b ^ b >> 13) * 0xc2b2ae35 & 0xffffffff;
        c ^ c >> 16
    }

    /// In 0..1, with the 24 bits of an `f32`.
    fn uniform(seed, step) { (mix(mix(seed) + 0x9e3779b9 * (step + 1)) >> 8) / 16777216.0 }

    fn likeliest(logits: f32[v]) -> u32[] { argmax_over(v, logits) }

    fn draw(logits: f32[v]; temperature: f32, top_k: i32, top_p: f32, seed: i32, step: i32) -> u32[] where j = top_k {
        let (best, tokens) = top_over(v, j, logits);
        let running = scan(j, 0.0, |sum| sum + exp((best - best[j = 0]) / temperature));
        let enough = top_p * running[j = len(j) - 1];
        let total = min_over(only(j, running >= enough), running);
        let rank = sum_over(j, running < uniform(seed, step) * total);
        max_over(j, if j == rank { tokens } else { 0 })
    }
}

/// The flags that say how tokens are chosen. With none of them, the likeliest always is.
#[derive(clap::Args)]
#[group(requires = "prompt", conflicts_with_all = ["print_ids", "ids", "time"])]
pub struct Sampler {
    /// Draws each token at random, with the logits divided by this. 0 takes the likeliest. With
    /// --top-k, --top-p or --seed the default is 1, and otherwise it is 0.
    #[arg(long, allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Draws from only so many of the likeliest tokens. 0, the default, is all.
    #[arg(long)]
    top_k: Option<usize>,
    /// Of those, draws from the fewest that have this share of the probability. The default is 1.
    #[arg(long, allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// The same seed gives the same text. The default is 0.
    #[arg(long)]
    seed: Option<u32>,
}

impl Sampler {
    pub fn check(&self) -> Result<()> {
        let (temperature, top_p) = (self.temperature(), self.top_p());
        ensure!(
            (0.0..f32::INFINITY).contains(&temperature),
            "--temperature is {temperature}, but must be finite and at least 0"
        );
        ensure!((0.0..=1.0).contains(&top_p), "--top-p is {top_p}, but must be from 0 to 1");
        Ok(())
    }

    fn temperature(&self) -> f32 {
        let is_random = self.top_k.is_some() || self.top_p.is_some() || self.seed.is_some();
        self.temperature.unwrap_or(if is_random { 1.0 } else { 0.0 })
    }

    fn top_p(&self) -> f32 {
        self.top_p.unwrap_or(1.0)
    }

    /// The token to add, after `step` others have been.
    pub fn choose(&self, device: &Device, logits: &[f32], step: usize) -> Result<u32> {
        let mut token = [0];
        let output = device.to(ViewMut::new(&mut token, &[])?);
        if self.temperature() == 0.0 {
            likeliest(logits, output)?;
        } else {
            let top_k =
                self.top_k.filter(|&count| count != 0).unwrap_or(usize::MAX).min(logits.len());
            let seed = self.seed.unwrap_or(0).cast_signed();
            draw(
                logits,
                output,
                self.temperature(),
                top_k.try_into()?,
                self.top_p(),
                seed,
                step.try_into()?,
            )?;
        }
        Ok(token[0])
    }
}
