//! `classify` on a narrow ResNet with random weights.

mod pictures;
#[path = "../support/mod.rs"]
mod support;

use image::ImageFormat;
use kernelsmith::Backend;
use pictures::{encoded, pattern};
use safetensors::{Dtype, tensor::TensorView};
use support::{Program, checksum, relative_error};

fn weights() -> Vec<u8> {
    changed_weights(&[], &[])
}

/// The weights, without the tensors named in `removed` and with a vector for each name in `added`.
fn changed_weights(removed: &[&str], added: &[&str]) -> Vec<u8> {
    let (mut random, mut tensors) = (fastrand::Rng::with_seed(1), Vec::new());
    let mut add = |name: String, shape: &[usize], middle: f32, spread: f32| {
        let numbers = (0..shape.iter().product()).map(|_| middle + spread * (random.f32() - 0.5));
        tensors.push((
            name,
            shape.to_vec(),
            numbers.flat_map(f32::to_le_bytes).collect::<Vec<_>>(),
        ));
    };
    let mut layers = vec![("conv1".to_string(), "bn1".to_string(), [4, 3, 7, 7])];
    for (stage, (before, own)) in (1..).zip([(4, 4), (4, 8), (8, 20), (20, 36)]) {
        let mut layer = |filters, norm, shape| {
            layers.push((
                format!("layer{stage}.0.{filters}"),
                format!("layer{stage}.0.{norm}"),
                shape,
            ))
        };
        layer("conv1", "bn1", [own, before, 3, 3]);
        layer("conv2", "bn2", [own, own, 3, 3]);
        (stage > 1).then(|| layer("downsample.0", "downsample.1", [own, before, 1, 1]));
    }
    for (filters, norm, shape) in layers {
        add(
            format!("{filters}.weight"),
            &shape,
            0.0,
            4.0 / ((shape[1] * shape[2] * shape[3]) as f32).sqrt(),
        );
        for (part, middle) in
            [("weight", 1.0), ("bias", 0.0), ("running_mean", 0.0), ("running_var", 1.0)]
        {
            add(format!("{norm}.{part}"), &shape[..1], middle, 0.5);
        }
    }
    add("fc.weight".into(), &[10, 36], 0.0, 1.0);
    add("fc.bias".into(), &[10], 0.0, 1.0);
    added.iter().for_each(|&name| add(name.into(), &[4], 0.0, 1.0));
    let views = tensors.iter().filter(|own| !removed.contains(&own.0.as_str())).map(
        |(name, shape, bytes)| (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap()),
    );
    safetensors::serialize(views, None).unwrap()
}

fn classify(weights: &[u8]) -> Program {
    let program = Program::new(env!("CARGO_BIN_EXE_classify"), weights);
    program.write("plain.png", &encoded(pattern(300, 240), ImageFormat::Png));
    let numbers = (0..3 * 224 * 224)
        .flat_map(|i| ((i % 224 * (i / 224) % 97) as f32 / 32.0 - 1.5).to_le_bytes());
    program.write("numbers", &numbers.collect::<Vec<_>>());
    program
}

/// The checksums hold backends of different CPUs to the same bits. They change with the last bits of sums.
#[test]
fn logits_have_the_same_bits_however_they_are_computed() {
    let program = classify(&weights());
    for (backend, threads) in
        Backend::available().map(|backend| backend.to_string()).zip(["1", "2", "3"])
    {
        let arguments =
            ["--input", "numbers", "--backend", &backend, "--threads", threads, "--int8"];
        let [floats, codes] =
            [&arguments[..6], &arguments].map(|arguments| program.logits(arguments));
        assert!(relative_error(&codes, &floats) < 0.03);
        assert_eq!(
            [checksum(&floats), checksum(&codes)],
            [3_024_099_568, 3_205_951_493],
            "on {backend}"
        );
    }
}

#[test]
fn the_five_likeliest_classes_are_printed_in_order() {
    let program = classify(&weights());
    let logits = program.logits(&["plain.png"]);
    let mut classes: Vec<_> = (0..logits.len()).collect();
    classes.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    let printed = program.run(&["plain.png"]).unwrap();
    let class = |line: &str| line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap();
    assert_eq!(printed.lines().map(class).collect::<Vec<_>>(), classes[..5]);
}

#[test]
fn a_tensor_that_would_be_ignored_is_refused_by_name() {
    for name in [
        "conv1.bias",
        "layer1.0.se.fc1.weight",
        "layer1.0.downsample.0.weight",
        "layer5.0.conv1.weight",
    ] {
        let cause = format!("`{name}` is not supported");
        classify(&changed_weights(&[], &[name])).assert_refuses(&["plain.png"], &cause);
    }
}

#[test]
fn a_batch_norms_counter_changes_nothing() {
    let counted = changed_weights(&[], &["bn1.num_batches_tracked"]);
    let [got, want] = [counted, weights()].map(|file| classify(&file).logits(&["plain.png"]));
    assert_eq!(got, want);
}

#[test]
fn a_closed_output_ends_it_quietly_and_a_full_one_with_a_message() {
    let program = classify(&weights());
    program.assert_handles_lost_output(&["plain.png"]);
    program.assert_handles_lost_output(&["plain.png", "--time"]);
}

#[test]
fn a_bad_file_gets_its_cause() {
    let whole = weights();
    for (model, arguments, cause) in [
        (&whole[..whole.len() - 9], &["plain.png"][..], "cut off"),
        (&changed_weights(&["layer2.0.bn1.bias"], &[]), &["plain.png"], "no `layer2.0.bn1.bias`"),
        (&whole, &["numbers"], "not a JPEG, PNG or WebP"),
        (&whole, &["--input", "plain.png"], "[1, 3, 224, 224]"),
        (&whole, &["plain.png", "--int8", "--calibrate", "absent.png"], "cannot use absent.png"),
    ] {
        classify(model).assert_refuses(arguments, cause);
    }
}
