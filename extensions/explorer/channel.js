// Carries questions to the notebook's Python, and finds out when no answer will come.

const PING_MS = 2000;
const GONE = "Run the cell again: the Python that made this explorer is no longer connected to it.";
const LOST = "The connection was interrupted, and the answer was lost. Try again.";

export function unpack(bytes) {
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(text).json();
}

export class Channel {
  /** `el` is the element of the widget's view. */
  constructor(model, el) {
    Object.assign(this, { model, el });
    // How to resolve each question that has no answer yet, by its number, oldest first.
    this.waiting = new Map();
    model.on("msg:custom", ({ number }, [packed]) => this.receive(number, packed));
  }

  /** Resolves to the answer, which is `{error}` if Python refuses or has gone. */
  async ask(question) {
    // A restart or a lost answer gives no sign of itself, until something more is sent.
    const pings = setInterval(() => this.send({ ask: "ping" }), PING_MS);
    const answer = await this.send(question);
    clearInterval(pings);
    return answer;
  }

  send(question) {
    return new Promise((resolve) => {
      const number = Math.random(); // Every view of the widget hears every answer.
      this.waiting.set(number, resolve);
      // Jupyter's widgets have this class after a restart, and when made from saved state.
      if (this.el.closest(".jupyter-widgets-disconnected")) return this.abandon(GONE);
      try {
        this.model.send({ ...question, number });
      } catch {
        this.abandon(GONE); // The kernel has died, or was shut down or changed.
      }
    });
  }

  receive(number, packed) {
    if (!this.waiting.has(number)) return;
    // Python answers in order, so an earlier question that is still waiting will get no answer.
    for (const [each, resolve] of this.waiting) {
      this.waiting.delete(each);
      if (each === number) return resolve(unpack(packed));
      resolve({ error: LOST });
    }
  }

  /** Ends the wait for every answer, with this error. */
  abandon(error) {
    for (const resolve of this.waiting.values()) resolve({ error });
    this.waiting.clear();
  }
}
