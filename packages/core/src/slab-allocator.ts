type ViewFactory<View> = (buffer: ArrayBuffer, byteOffset: number, byteLength: number) => View

/**
 * Allocates small byte arrays from shared slabs, since one `ArrayBuffer` for each costs about a microsecond.
 * A retained array keeps at most `slabBytes` alive, where one from Node's buffer pool keeps 64 KiB.
 */
export class SlabAllocator<View extends Uint8Array> {
  readonly #slabBytes: number
  readonly #createView: ViewFactory<View>
  #slab = new ArrayBuffer(0)
  #usedBytes: number = 0

  constructor(slabBytes: number, createView: ViewFactory<View>) {
    this.#slabBytes = slabBytes
    this.#createView = createView
  }

  /** An array of more than a quarter of a slab gets a buffer of its own. */
  allocate(byteLength: number): View {
    if (byteLength > this.#slabBytes / 4) return this.#createView(new ArrayBuffer(byteLength), 0, byteLength)
    // A transferred slab has a `byteLength` of 0.
    if (this.#usedBytes + byteLength > this.#slab.byteLength || this.#slab.byteLength === 0) {
      this.#slab = new ArrayBuffer(this.#slabBytes)
      this.#usedBytes = 0
    }
    const view = this.#createView(this.#slab, this.#usedBytes, byteLength)
    this.#usedBytes += byteLength
    return view
  }
}
