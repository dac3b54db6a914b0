//! Waiting without a worker. One tokio thread waits on every socket and timer; whoever awaits it is woken.

use std::{
    pin::{Pin, pin},
    sync::{Arc, LazyLock},
    task::{self, Poll, Wake, Waker},
    thread::{self, Thread},
    time::Duration,
};

use tokio::runtime::{Builder, Handle};

use super::{Cancel, Stop};

pub type Waiting<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

static REACTOR: LazyLock<Handle> = LazyLock::new(|| {
    let runtime =
        Builder::new_current_thread().enable_all().build().expect("a process can open an event queue");
    let handle = runtime.handle().clone();
    thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

impl Cancel {
    /// Runs `io` on the tokio thread, so it must not compute for long. The result can be awaited anywhere.
    pub async fn wait<T: Send + 'static>(
        &self,
        io: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Stop> {
        let cancel = self.clone();
        let task = REACTOR.spawn(async move {
            tokio::select! {
                biased;
                () = cancel.until_set() => Err(Stop::Interrupted),
                value = io => Ok(value),
            }
        });
        task.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    /// It must be awaited on a tokio runtime.
    pub async fn until_set(&self) {
        while !self.is_set() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub async fn pause(&self, duration: Duration) -> Result<(), Stop> {
        self.wait(async move { tokio::time::sleep(duration).await }).await
    }
}

/// Starts `io` on the tokio thread at once.
pub(super) fn start<T: Send + 'static>(
    io: impl Future<Output = T> + Send + 'static,
) -> tokio::task::JoinHandle<T> {
    REACTOR.spawn(io)
}

/// Awaits on this thread, for callers outside a run.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut task::Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}
