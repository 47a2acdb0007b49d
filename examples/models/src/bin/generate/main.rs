//! Runs a Llama from a GGUF file. Its logits have the same bits on every CPU, however the work is split.

mod activations;
mod cache;
mod calls;
mod file;
mod header;
mod kernels;
mod metadata;
mod model;
mod sampler;
mod session;
mod tokenizer;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Parser};
use kernelsmith_models::{Device, Placement, best_rate, print, write_numbers};
use model::Model;
use sampler::Sampler;
use session::Session;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use tokenizer::{Tokenizer, take_whole_characters};

/// Runs a Llama-family model.
#[derive(Parser)]
#[command(group(ArgGroup::new("work").required(true).args(["prompt", "ids", "time"])))]
struct Arguments {
    /// A GGUF file.
    model: PathBuf,
    /// Streams a continuation of this text.
    #[arg(long, allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The most tokens to add to the prompt.
    #[arg(long, default_value_t = 64, conflicts_with_all = ["ids", "time"])]
    tokens: usize,
    /// Prints the prompt's token ids instead, as --ids takes them. The file needs no weights.
    #[arg(long, requires = "prompt", conflicts_with_all = ["tokens", "ids", "time"])]
    print_ids: bool,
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
    sampler: Sampler,
    #[command(flatten)]
    placement: Placement,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    arguments.sampler.check()?;
    let device = Device::new(&arguments.placement)?;
    let unusable = || format!("cannot use {}", arguments.model.display());
    let map = file::map(&arguments.model).with_context(unusable)?;
    let file = file::Gguf::new(&map).with_context(unusable)?;
    let Some(prompt) = &arguments.prompt else {
        let model = Model::load(&file).with_context(unusable)?;
        // The header holds the vocabulary, which can take tens of megabytes.
        drop(file);
        return match &arguments.logits {
            Some(path) => write_logits(&model, &device, &arguments.ids, arguments.batch, path),
            None => time(&model, &device),
        };
    };
    if arguments.print_ids {
        let ids = Tokenizer::new(file.metadata()).with_context(unusable)?.encode(prompt)?;
        let ids: Vec<_> = ids.iter().map(u32::to_string).collect();
        return print(&format!("{}\n", ids.join(",")));
    }
    let (model, tokenizer) = load_with_tokenizer(&file).with_context(unusable)?;
    continue_text(&model, &device, &tokenizer, &arguments.sampler, prompt, arguments.tokens)
}

fn load_with_tokenizer<'a>(file: &'a file::Gguf<'a>) -> Result<(Model<'a>, Tokenizer<'a>)> {
    let model = Model::load(file)?;
    let tokenizer = Tokenizer::new(file.metadata())?;
    let (tokens, embeddings) = (tokenizer.vocabulary_size(), model.sizes.vocabulary);
    ensure!(
        tokens == embeddings,
        "its vocabulary has {tokens} tokens, but its weights have {embeddings}"
    );
    Ok((model, tokenizer))
}

fn continue_text(
    model: &Model<'_>,
    device: &Device,
    tokenizer: &Tokenizer<'_>,
    sampler: &Sampler,
    prompt: &str,
    tokens: usize,
) -> Result<()> {
    let mut unread = tokenizer.encode(prompt)?;
    ensure!(!unread.is_empty(), "the prompt is empty");
    let mut session = Session::new(model, device, unread.len().saturating_add(tokens))?;
    let mut logits = vec![0.0; model.sizes.vocabulary];
    let mut unprinted = Vec::new();
    for step in 0..tokens {
        session.read(&unread, &mut logits)?;
        let next = sampler.choose(device, &logits, step)?;
        if tokenizer.ends_generation(next) {
            break;
        }
        unprinted.extend(tokenizer.decode(next));
        print(&take_whole_characters(&mut unprinted))?;
        unread = vec![next];
    }
    print("\n")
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
    let mut logits = Vec::new();
    logits
        .try_reserve_exact(ids.len().saturating_mul(vocabulary))
        .with_context(|| format!("the logits of {} ids do not fit in memory", ids.len()))?;
    logits.resize(ids.len() * vocabulary, 0.0);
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
    let (prompt, generate) = (rate(&ids, 128)?, rate(&ids[..64], 1)?);
    print(&format!("{{\"prompt\":{prompt:.1},\"generate\":{generate:.1}}}\n"))
}
