/** Decoders with deliberate bugs, to test that the fuzzer detects them. */
import { mutateBytes } from './mutators.js'

const createTarget = runInput => ({ samples: ['four'], mutateInput: mutateBytes, runInput })

export async function createTargets() {
  return {
    throws: createTarget(input => Buffer.concat([input, Buffer.alloc(1)]).readUInt32BE(1)),
    hangs: createTarget(input => {
      while (input.length < 4);
    })
  }
}
