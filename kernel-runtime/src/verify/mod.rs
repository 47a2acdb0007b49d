/** . */
pub struct Verified;
/** . */
pub fn verify() {}
/** . */
pub fn verify_sample() {}
/** . */
pub fn run_reference() {}
