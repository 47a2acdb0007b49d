//! Runs a Llama from a GGUF file. Its logits have the same bits on every CPU, however the work is split.

mod activations;
mod calls;
mod file;
mod kernels;
mod model;
mod session;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Parser};
use kernelsmith::ViewMut;
use kernelsmith_models::{Device, Placement, best_rate, write_numbers};
use model::Model;
use session::Session;
use shimmytok::Tokenizer;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

/// Runs a Llama-family model.
#[derive(Parser)]
#[command(group(ArgGroup::new("work").required(true).args(["prompt", "ids", "time"])))]
struct Arguments {
    /// A GGUF file.
    model: PathBuf,
    /// Streams the greedy continuation of this text.
    #[arg(long, allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The most tokens to add to the prompt.
    #[arg(long, default_value_t = 64, conflicts_with_all = ["ids", "time"])]
    tokens: usize,
    /// Writes the logits after each of these token ids.
    #[arg(long, value_delimiter = ',', requires = "logits")]
    ids: Vec<u32>,
    /// The file for them, of little-endian f32.
    #[arg(long, conflicts_with_all = ["prompt", "time"])]
    logits: Option<PathBuf>,
    /// How many ids to read at a time. By default, all.
    #[arg(long, conflicts_with_all = ["prompt", "time"])]
    batch: Option<NonZeroUsize>,
    /// Prints tokens a second, for 128 ids at once and for 64 one at a time.
    #[arg(long)]
    time: bool,
    #[command(flatten)]
    placement: Placement,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let device = Device::new(&arguments.placement)?;
    let unusable = || format!("cannot use {}", arguments.model.display());
    let map = file::map(&arguments.model).with_context(unusable)?;
    let model = file::Gguf::new(&map).and_then(|file| Model::load(&file)).with_context(unusable)?;
    match (&arguments.prompt, &arguments.logits) {
        (Some(prompt), _) => {
            let tokenizer =
                Tokenizer::from_bytes(&map).context("cannot use the model's tokenizer")?;
            continue_text(&model, &device, &tokenizer, prompt, arguments.tokens)
        }
        (_, Some(path)) => write_logits(&model, &device, &arguments.ids, arguments.batch, path),
        _ => time(&model, &device),
    }
}

fn continue_text(
    model: &Model<'_>,
    device: &Device,
    tokenizer: &Tokenizer,
    prompt: &str,
    tokens: usize,
) -> Result<()> {
    let mut ids = tokenizer.encode(prompt, true)?;
    ensure!(!ids.is_empty(), "the prompt is empty");
    let mut session = Session::new(model, device, ids.len().saturating_add(tokens))?;
    let (mut logits, mut out) = (vec![0.0; model.sizes.vocabulary], std::io::stdout().lock());
    let (mut read, mut shown) = (0, tokenizer.decode(&ids, true)?.len());
    for _ in 0..tokens {
        session.read(&ids[read..], &mut logits)?;
        let mut next = [0];
        kernels::likeliest(&logits, device.to(ViewMut::new(&mut next, &[])?))?;
        if next[0] == tokenizer.eos_token() {
            break;
        }
        read = ids.len();
        ids.extend(next);
        // A token may end within a character, which then waits for the next.
        let text = tokenizer.decode(&ids, true)?;
        let whole = text.trim_end_matches(char::REPLACEMENT_CHARACTER);
        out.write_all(whole.as_bytes().get(shown..).unwrap_or_default())?;
        out.flush()?;
        shown = shown.max(whole.len());
    }
    Ok(writeln!(out)?)
}

fn write_logits(
    model: &Model<'_>,
    device: &Device,
    ids: &[u32],
    batch: Option<NonZeroUsize>,
    path: &Path,
) -> Result<()> {
    let (mut session, vocabulary) =
        (Session::new(model, device, ids.len())?, model.sizes.vocabulary);
    let batch = batch.map_or(ids.len(), |batch| batch.get().min(ids.len()));
    let mut logits = vec![0.0; ids.len() * vocabulary];
    for (ids, logits) in ids.chunks(batch).zip(logits.chunks_mut(batch * vocabulary)) {
        session.read(ids, logits)?;
    }
    write_numbers(path, &logits)
}

fn time(model: &Model<'_>, device: &Device) -> Result<()> {
    let ids: Vec<_> = (0..128).map(|id| id % model.sizes.vocabulary as u32).collect();
    let (mut session, mut logits) =
        (Session::new(model, device, ids.len())?, vec![0.0; model.sizes.vocabulary]);
    let mut rate = |ids: &[u32], batch| {
        let passes = best_rate(3, || {
            session.forget();
            ids.chunks(batch).try_for_each(|ids| session.read(ids, &mut logits))
        });
        passes.map(|passes| passes * ids.len() as f64)
    };
    println!(r#"{{"prompt":{:.1},"generate":{:.1}}}"#, rate(&ids, 128)?, rate(&ids[..64], 1)?);
    Ok(())
}
