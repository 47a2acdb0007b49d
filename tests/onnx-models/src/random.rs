//! Random graphs give what a plain evaluation does, with the same bits on every backend.

use kernelsmith::model::{Array, Session};
use kernelsmith::{Backend, Tensor, View};

/// How far an element may be from the plain one, as a share of 1 or of the largest.
const TOLERANCE: f32 = 2e-4;

fn parsed(line: &str) -> (Vec<usize>, Vec<f32>) {
    let (shape, numbers) = line.split_once(';').unwrap();
    (
        shape.split_whitespace().map(|len| len.parse().unwrap()).collect(),
        numbers.split_whitespace().map(|own| own.parse().unwrap()).collect(),
    )
}

/// There is a session for each backend.
fn check(mut sessions: Vec<&mut Session<'_>>, runs: &str) {
    for run in Vec::from_iter(runs.lines().map(parsed)).chunks(3) {
        let outputs = |session: &mut &mut Session<'_>| {
            let (x, mut last, mut other) = (
                View::new(&run[0].1, &run[0].0).unwrap(),
                Array::<f32>::default(),
                Array::default(),
            );
            session.run(&[Tensor::new(x)], &mut [&mut last, &mut other]).unwrap();
            [last, other]
        };
        let all: Vec<_> = sessions.iter_mut().map(outputs).collect();
        assert!(all.iter().all(|own| *own == all[0]), "the backends differ");
        for (got, (shape, expected)) in all[0].iter().zip(&run[1..]) {
            assert_eq!(got.shape(), shape);
            let slack = TOLERANCE * expected.iter().fold(1.0, |most, own| own.abs().max(most));
            let wrong = got
                .iter()
                .zip(expected)
                .enumerate()
                .find(|(_, (a, b))| a.is_nan() || (*a - *b).abs() > slack);
            assert_eq!(wrong, None, "in {shape:?}");
        }
    }
}

macro_rules! random {
    ($name:ident) => {
        model!($name);

        #[test]
        fn $name() {
            let model = $name::Model::new().unwrap();
            let mut sessions =
                Vec::from_iter(Backend::available().map(|own| model.session().on_backend(own)));
            check(
                sessions.iter_mut().map($name::Session::untyped).collect(),
                include_str!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".runs")),
            );
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/random.rs"));
