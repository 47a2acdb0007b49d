pub(crate) mod weights {
    pub struct Weights;
}
#[cfg(feature = "alloc")]
pub(crate) mod packed {
    /** . */
    pub struct Packed;
}
/** . */
pub unsafe fn run(_: &crate::plan::Call<'_>) -> Result<(), crate::Error> {
    unimplemented!()
}
