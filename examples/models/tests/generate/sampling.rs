//! The flags that draw tokens at random.

use crate::generate;
use crate::llama::{Llama, VOCABULARY};
use crate::support::Program;
use gguf_rs_lib::tensor::TensorType as Type;
use kernelsmith::Backend;

/// The weights of this model have no two rows alike, so neither are its logits.
fn without_ties() -> Program {
    generate(&Llama::new(&[Type::F32]).bytes())
}

fn text(program: &Program, flags: &str) -> Result<String, String> {
    let arguments: Vec<_> = ["--prompt", "ABC"].into_iter().chain(flags.split(' ')).collect();
    program.run(&arguments)
}

#[test]
fn a_seed_gives_the_same_bits_on_every_cpu() {
    let program = generate(&Llama::of_every_format().bytes());
    let flags = "--tokens 12 --temperature 1.5 --top-k 20 --top-p 0.95";
    for (backend, threads) in Backend::available().zip(1..) {
        let flags = format!("{flags} --seed 7 --backend {backend} --threads {threads}");
        assert_eq!(text(&program, &flags).unwrap(), ",XF<^^cU#=$X\n");
    }
    assert_ne!(text(&program, &format!("{flags} --seed 8")).unwrap(), ",XF<^^cU#=$X\n");
}

#[test]
fn each_flag_can_leave_only_the_likeliest_token() {
    let program = without_ties();
    let greedy = text(&program, "--tokens 6").unwrap();
    for flags in
        ["--top-k 1", "--top-p 0", "--temperature 0 --seed 3", "--temperature 1e-30 --top-k 9999"]
    {
        assert_eq!(text(&program, &format!("--tokens 6 {flags}")).unwrap(), greedy, "{flags}");
    }
}

#[test]
fn tokens_are_drawn_as_often_as_their_logits_say() {
    const DRAWS: usize = 150;
    let program = without_ties();
    let logits = program.logits(&["--ids", "32,33,34"]).split_off(2 * VOCABULARY);
    let mut order: Vec<_> = (0..VOCABULARY).collect();
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    // At this temperature the second token is a third as likely as the first.
    let temperature = (logits[order[0]] - logits[order[1]]) / 3_f32.ln();
    let mut counts = [0; 2];
    for seed in 0..DRAWS {
        let flags = format!("--tokens 1 --top-k 2 --temperature {temperature} --seed {seed}");
        let token = usize::from(text(&program, &flags).unwrap().as_bytes()[0] - b'!');
        counts[order.iter().position(|&own| own == token).unwrap()] += 1;
    }
    // That is within three standard deviations of a quarter.
    assert!((22..=53).contains(&counts[1]), "{counts:?}");
}

#[test]
fn a_flag_out_of_range_is_named() {
    let program = generate(&[]);
    for flags in ["--temperature -1", "--temperature NaN", "--top-p 1.5"] {
        let error = text(&program, flags).unwrap_err();
        assert!(error.contains(&flags.replace(' ', " is ")), "{error}");
    }
}
