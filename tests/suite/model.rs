//! Mistakes in the definition of a model that a user writes. `tests/onnx-models` runs generated ones.

use kernelsmith::Dtype::{F32, I32, I64};
use kernelsmith::model::{
    Array, Definition, Dim, Graph, Port, Session, Weight, Weights, WeightsFile,
};
use kernelsmith::{Error, Tensor, kernel};

kernel! {
    fn negate(x: f32) -> f32 { -x }
    fn count(x: f32[n]) -> i64[] { sum_over(n, x) }
}

const X: &[Port] = &[Port::new("x", F32, &[Dim::Named("n")])];
const FILE: &[u8] = &[0; 24];

#[test]
fn an_output_that_no_stage_gives_is_an_error() -> Result<(), Error> {
    fn plan(graph: &mut Graph<'_>) {
        if graph.length("n") == 1 {
            graph.value("negated", F32, &[1]);
            graph.call(NEGATE, &["x"], &["negated"], &[]);
            graph.output("y", "negated", &[1]);
        }
    }
    static DEFINITION: Definition = Definition::new(X, &["y"], &[plan]);

    let weights = Weights::from_bytes(&DEFINITION, &[])?;
    let (mut session, mut y) = (Session::new(&weights), Array::<f32>::default());
    session.run(&[Tensor::new(&[3.0_f32])], &mut [&mut y])?;
    assert_eq!(y[..], [-3.0]);
    let error = session.run(&[Tensor::new(&[1.0_f32, 2.0])], &mut [&mut y]).unwrap_err();
    assert_eq!(error.to_string(), "output `y`: no stage gives it");
    Ok(())
}

#[test]
fn a_length_from_data_cannot_take_the_name_of_another() -> Result<(), Error> {
    fn plan(graph: &mut Graph<'_>) {
        graph.value("n", I64, &[]);
        graph.call(COUNT, &["x"], &["n"], &[]);
        graph.keep_as_length("n");
    }
    static DEFINITION: Definition = Definition::new(X, &[], &[plan]);

    let weights = Weights::from_bytes(&DEFINITION, &[])?;
    let error = Session::new(&weights).run(&[Tensor::new(&[3.0_f32])], &mut []).unwrap_err();
    assert!(error.to_string().contains("a length already has that name"), "{error}");
    Ok(())
}

#[test]
fn the_table_of_weights_must_have_distinct_names_and_fit_what_is_computed() {
    fn prepare(graph: &mut Graph<'_>) {
        graph.value("negated", F32, &[2, 3]);
        graph.call(NEGATE, &["stored"], &["negated"], &[]);
        graph.keep("negated");
    }
    const fn with(weights: &'static [Weight]) -> Definition {
        Definition::new(X, &[], &[])
            .with_weights(WeightsFile::unchecked(), weights)
            .with_preparation(prepare)
    }
    const STORED: Weight = Weight::at(0, "stored", F32, &[2, 3]);
    static CASES: [(Definition, &str); 3] = [
        (with(&[STORED, Weight::at(0, "x", F32, &[1])]), "two inputs or weights have the name `x`"),
        (
            with(&[STORED, Weight::computed("negated", I32, &[2, 3])]),
            "weight `negated`: it is declared as i32 [2, 3], but computed as f32 [2, 3]",
        ),
        (
            with(&[STORED, Weight::computed("negated", F32, &[3, 2])]),
            "weight `negated`: it is declared as f32 [3, 2], but computed as f32 [2, 3]",
        ),
    ];
    for (definition, message) in &CASES {
        assert_eq!(Weights::from_bytes(definition, FILE).unwrap_err().to_string(), *message);
    }
}
