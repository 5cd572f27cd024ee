/** The longest state key. LMDB allows 1,978 bytes, and hashes, addresses and outpoints are far shorter. */
export const MAX_STATE_KEY_BYTES = 1024

/** A chain's state: bytes by key. Do not change the bytes that it returns. */
export interface StateReader {
  get(key: Uint8Array): Uint8Array | undefined
}

/** Reads see earlier writes. Keys are 1 to 1,024 bytes long. Both key and value are copied. */
export interface StateWriter extends StateReader {
  put(key: Uint8Array, value: Uint8Array): void
  delete(key: Uint8Array): void
}

/** The state at the head. It changes only together with `status()`, just before each `head` event. */
export interface ConfirmedState extends StateReader {
  /** In key order. Do not use the iterator across an `await`. */
  entries(prefix?: Uint8Array): Iterable<[key: Uint8Array, value: Uint8Array]>
  /**
   * A temporary overlay whose writes are discarded, to test a block before proposing it. After an `await` it may read the
   * state of a later head: check that the head is unchanged before you use the result.
   */
  draft(): StateWriter
}
