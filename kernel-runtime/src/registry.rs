/** . */
pub struct Registry;
