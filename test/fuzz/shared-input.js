import { MAX_INPUT_BYTES } from './mutators.js'

// The layout is three 32-bit header words, the space-padded target name, and the input.
const [WRITE_COUNT_WORD, INPUT_NUMBER_WORD, INPUT_LENGTH_WORD] = [0, 1, 2]
const NAME_OFFSET = 12
const INPUT_OFFSET = 64

/** The current input, in shared memory, so that it is still readable after the worker hangs or runs out of heap. */
export class SharedInput {
  #words
  #bytes

  constructor(sharedBuffer = new SharedArrayBuffer(INPUT_OFFSET + MAX_INPUT_BYTES)) {
    this.sharedBuffer = sharedBuffer
    this.#words = new Uint32Array(sharedBuffer)
    this.#bytes = Buffer.from(sharedBuffer)
  }

  get writeCount() {
    return Atomics.load(this.#words, WRITE_COUNT_WORD)
  }

  write(targetName, inputNumber, input) {
    this.#bytes.write(targetName.padEnd(INPUT_OFFSET - NAME_OFFSET), NAME_OFFSET)
    this.#bytes.set(input, INPUT_OFFSET)
    this.#words[INPUT_NUMBER_WORD] = inputNumber
    this.#words[INPUT_LENGTH_WORD] = input.length
    Atomics.add(this.#words, WRITE_COUNT_WORD, 1)
  }

  read() {
    return {
      targetName: this.#bytes.toString('utf8', NAME_OFFSET, INPUT_OFFSET).trim(),
      inputNumber: this.#words[INPUT_NUMBER_WORD],
      input: Buffer.from(this.#bytes.subarray(INPUT_OFFSET, INPUT_OFFSET + this.#words[INPUT_LENGTH_WORD]))
    }
  }
}
