//! `classify` on a narrow ResNet with random weights.

mod support;

use image::codecs::png::PngEncoder;
use image::{DynamicImage, GrayImage, ImageEncoder};
use kernelsmith::Backend;
use safetensors::{Dtype, tensor::TensorView};
use support::{Program, checksum, relative_error};

fn weights(is_kept: impl Fn(&str) -> bool) -> Vec<u8> {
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
    let views = tensors.iter().filter(|own| is_kept(&own.0)).map(|(name, shape, bytes)| {
        (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}

fn picture() -> DynamicImage {
    GrayImage::from_fn(300, 240, |x, y| [(x * x / 200 + y * x / 90) as u8].into()).into()
}

fn classify(weights: &[u8]) -> Program {
    let program = Program::new(env!("CARGO_BIN_EXE_classify"), weights);
    picture().into_rgb8().save(program.folder.path().join("plain.png")).unwrap();
    let numbers = (0..3 * 224 * 224)
        .flat_map(|i| ((i % 224 * (i / 224) % 97) as f32 / 32.0 - 1.5).to_le_bytes());
    std::fs::write(program.folder.path().join("numbers"), numbers.collect::<Vec<_>>()).unwrap();
    program
}

/// The checksums hold backends of different CPUs to the same bits. They change with the last bits of sums.
#[test]
fn logits_have_the_same_bits_however_they_are_computed() {
    let program = classify(&weights(|_| true));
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
            [1_555_662_087, 2_605_696_362],
            "on {backend}"
        );
    }
}

#[test]
fn a_grey_turned_picture_with_a_wrong_suffix_gives_the_same_classes() {
    let (program, turned, mut file) =
        (classify(&weights(|_| true)), picture().rotate270(), Vec::new());
    let mut encoder = PngEncoder::new(&mut file);
    encoder
        .set_exif_metadata(
            b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0".into(),
        )
        .unwrap();
    turned.write_with_encoder(encoder).unwrap();
    std::fs::write(program.folder.path().join("turned.jpg"), file).unwrap();
    let classes = program.run(&["plain.png"]).unwrap();
    assert_eq!((classes.lines().count(), program.run(&["turned.jpg"])), (5, Ok(classes)));
}

#[test]
fn a_bad_file_gets_its_cause() {
    let whole = weights(|_| true);
    for (model, arguments, cause) in [
        (&whole[..whole.len() - 9], &["plain.png"][..], "cut off"),
        (&weights(|name| name != "layer2.0.bn1.bias"), &["plain.png"], "no `layer2.0.bn1.bias`"),
        (&whole, &["numbers"], "cannot use numbers"),
        (&whole, &["--input", "plain.png"], "[1, 3, 224, 224]"),
        (&whole, &["plain.png", "--int8", "--calibrate", "absent.png"], "cannot use absent.png"),
    ] {
        let message = classify(model).run(arguments).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}
