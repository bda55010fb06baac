//! Hooks, by which any wait drives every layer of middleware.

use std::any::Any;
use std::marker::PhantomData;

use super::port::{Driver, Endpoint, Hooked, Layer, Port};
use crate::error::{Error, Refused, Result};
use crate::kind::ErrorKind;
use crate::raw::{Backend, Queue};

/// A handle to a [`Layer`] of type `L` that is hooked into an endpoint.
#[derive(Debug)]
pub struct Hook<L> {
    queue: Queue,
    layer: PhantomData<fn() -> L>,
}

impl<L> Clone for Hook<L> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<L> Copy for Hook<L> {}

/// Puts a layer back, even if it panics.
struct Running<'a, B: Backend> {
    endpoint: &'a mut Endpoint<B>,
    queue: Queue,
    layer: Option<Box<dyn Layer<B>>>,
}

impl<B: Backend> Drop for Running<'_, B> {
    fn drop(&mut self) {
        if let Some(hooked) = self.endpoint.hooked(self.queue) {
            hooked.layer = self.layer.take();
        }
    }
}

impl<B: Backend> Endpoint<B> {
    fn hooked(&mut self, queue: Queue) -> Option<&mut Hooked<B>> {
        self.driver.layers.iter_mut().find(|hooked| hooked.queue == queue)
    }

    /// Whether progress drains `queue`.
    pub(super) fn drains(&mut self, queue: Queue) -> bool {
        self.hooked(queue).is_some_and(|hooked| hooked.layer.is_some())
    }

    /// Returns `None` if the layer is absent or running.
    fn run<R>(
        &mut self,
        queue: Queue,
        call: impl FnOnce(&mut dyn Layer<B>, &mut Self) -> R,
    ) -> Option<R> {
        let layer = self.hooked(queue)?.layer.take()?;
        let mut running = Running { endpoint: self, queue, layer: Some(layer) };
        Some(call(running.layer.as_deref_mut()?, running.endpoint))
    }

    pub(super) fn run_layers(&mut self) -> bool {
        // A second panic would abort the process.
        if std::thread::panicking() {
            return false;
        }
        let (mut busy, mut index) = (false, 0);
        while let Some(&Hooked { queue, .. }) = self.driver.layers.get(index) {
            index += 1;
            self.run(queue, |layer, endpoint| {
                // Events that the layer causes wait for the next round, or this one might not end.
                for _ in 0..endpoint.backend().queued(queue).unwrap_or(0) {
                    let Ok(Some(event)) = endpoint.backend().next_event(queue) else { break };
                    busy = true;
                    layer.on_event(endpoint, event);
                }
                busy |= layer.on_progress(endpoint);
            });
        }
        busy
    }
}

fn absent(operation: &'static str) -> Error {
    Error::new(ErrorKind::Stale, "the layer is running, unhooked, or another endpoint's")
        .during(operation)
}

impl<D: Driver> Port<D> {
    /// Gives `layer` the events of `queue` from now on, inside every call that makes progress.
    pub fn hook<L: Layer<D::Backend>>(
        &mut self,
        queue: Queue,
        layer: L,
    ) -> Result<Hook<L>, Refused<L>> {
        use crate::raw::Completion as _;
        self.with(|endpoint| {
            let free = match endpoint.hooked(queue) {
                Some(_) => Err(Error::new(ErrorKind::InUse, "the queue has a layer already")),
                None => endpoint.backend().queued(queue),
            };
            if let Err(error) = free {
                return Err(Refused { error: error.during("hook"), value: layer });
            }
            endpoint.driver.layers.push(Hooked { queue, layer: Some(Box::new(layer)) });
            Ok(Hook { queue, layer: PhantomData })
        })
    }

    /// Calls `call` with a hooked layer and its endpoint. The layer gets no events meanwhile.
    pub fn with_layer<L: Layer<D::Backend>, R>(
        &mut self,
        hook: Hook<L>,
        call: impl FnOnce(&mut L, &mut Endpoint<D::Backend>) -> R,
    ) -> Result<R> {
        let answer = self.with(|endpoint| {
            endpoint.run(hook.queue, |layer, endpoint| {
                Some(call((layer as &mut dyn Any).downcast_mut()?, endpoint))
            })
        });
        answer.flatten().ok_or_else(|| absent("with_layer"))
    }

    /// Takes a layer out of the endpoint. Its queue stays open.
    pub fn unhook<L: Layer<D::Backend>>(&mut self, hook: Hook<L>) -> Result<L> {
        let layer = self.with(|endpoint| {
            let is_ours = |layer: &mut Box<dyn Layer<_>>| (&**layer as &dyn Any).is::<L>();
            let layer: Box<dyn Any> = endpoint.hooked(hook.queue)?.layer.take_if(is_ours)?;
            endpoint.driver.layers.retain(|hooked| hooked.queue != hook.queue);
            layer.downcast().ok()
        });
        layer.map(|layer| *layer).ok_or_else(|| absent("unhook"))
    }
}
