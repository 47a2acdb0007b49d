//! Reductions and products within others, as one kernel over their parts.

use crate::compare;
use crate::support::{Data, Random};
use kernelsmith::{Error, kernel};

kernel! {
    fn centered(x: f32[i, j]) -> f32[i, j] { x - mean_over(i, x) - mean_over(j, x) + mean_over([i, j], x) }
    fn center_rows(x: f32[i, j]) -> f32[i, j] { x - mean_over(j, x) }
    fn center_columns(x: f32[i, j]) -> f32[i, j] { x - mean_over(i, x) }

    fn product(a: f32[i, k], b: f32[j, k]) -> f32[i, j] { dot(k, a, b) }
    fn total(x: f32[i, j]) -> f32[] { sum_over([i, j], abs(x)) }
    fn total_of_product(a: f32[i, k], b: f32[j, k]) -> f32[] { sum_over([i, j], abs(dot(k, a, b))) }

    fn sum_of_maxima(scores: f32[i, (n, j)]) -> f32[n] { sum_over(i, max_over(j, scores)) }
    fn max_sim(query: f32[i, k], documents: f32[(n, j), k]) -> f32[n] { sum_over(i, max_over(j, dot(k, query, documents))) }

    fn angle(f, n) { 6.2831853 * f * n / len(n) }
    fn power(real, imaginary) { real * real + imaginary * imaginary }
    fn waves() -> (f32[f, n], f32[f, n]) { (cos(angle(f, n)), sin(angle(f, n))) }
    fn power_of(real: f32, imaginary: f32) -> f32 { power(real, imaginary) }
    fn spectrum(x: f32[t, n]) -> f32[t, f] { power(dot(n, x, cos(angle(f, n))), dot(n, x, sin(angle(f, n)))) }
}

fn zeros<const N: usize>(shape: &[usize]) -> [Data<f32>; N] {
    [(); N].map(|()| Data::zeros(shape))
}

pub fn nested() -> Result<(), Error> {
    let mut random = Random::default();

    let (x, [mut y, mut between, mut z]) = (random.normal(&[1000, 1000]), zeros(&[1000, 1000]));
    let parts = &mut || {
        center_rows(x.view(), between.view_mut())?;
        center_columns(between.view(), z.view_mut())
    };
    let fused = &mut || centered(x.view(), y.view_mut());
    compare(
        "Centering the rows and the columns of a matrix, over its parts",
        (fused, 1),
        (parts, 1),
    )?;

    let (a, [mut y, mut z]) = (random.normal(&[1000, 64]), zeros(&[]));
    let parts = &mut || {
        product(a.view(), a.view(), between.view_mut())?;
        total(between.view(), z.view_mut())
    };
    let fused = &mut || total_of_product(a.view(), a.view(), y.view_mut());
    compare("A sum over all of a product, over its parts", (fused, 1), (parts, 1))?;

    let (query, documents) = (random.normal(&[32, 128]), random.normal(&[20_000, 128]));
    for count in [200, 2000] {
        let ([mut scores], [mut y, mut z]) = (zeros(&[32, 20_000]), zeros(&[count]));
        let parts = &mut || {
            product(query.view(), documents.view(), scores.view_mut())?;
            sum_of_maxima(scores.view(), z.view_mut())
        };
        let fused = &mut || max_sim(query.view(), documents.view(), y.view_mut());
        compare(
            &format!("Sums of maxima of a product, for {count} documents, over their parts"),
            (fused, 1),
            (parts, 1),
        )?;
    }

    let (x, [mut cosines, mut sines]) = (random.normal(&[1000, 400]), zeros(&[201, 400]));
    let [mut real, mut imaginary, mut y, mut z] = zeros(&[1000, 201]);
    let parts = &mut || {
        waves(cosines.view_mut(), sines.view_mut())?;
        product(x.view(), cosines.view(), real.view_mut())?;
        product(x.view(), sines.view(), imaginary.view_mut())?;
        power_of(real.view(), imaginary.view(), z.view_mut())
    };
    let fused = &mut || spectrum(x.view(), y.view_mut());
    compare("Two products with computed tables, over their parts", (fused, 1), (parts, 1))
}
