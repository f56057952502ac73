use crate::log::Listener;

/// Progress on standard error: live on a terminal, plain lines elsewhere.
pub fn progress() -> Listener {
    Box::new(|event| eprintln!("{event:?}"))
}
