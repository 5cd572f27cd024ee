/**
 * Node allocates small buffers from shared slabs, and `structuredClone` or `postMessage` of one copies its whole slab.
 * So a secret must never pass through `Buffer.from`, `Buffer.concat`, `parseHex`, or `writeFile` as a string.
 */

/** Bytes with a backing store of their own. Declare them with `using`, which zeroes them. */
export type SecretBytes = Uint8Array & Disposable

/** Takes ownership of `bytes`, which must not be pooled. */
export function asSecret(bytes: Uint8Array): SecretBytes {
  return Object.assign(bytes, {
    [Symbol.dispose]: () => {
      bytes.fill(0)
    }
  })
}

export function encodeSecret(text: string): SecretBytes {
  return asSecret(new TextEncoder().encode(text))
}

/** Accepts the formats that `parseHex` does, and throws a `SyntaxError` for any other. */
export function parseSecretHex(text: string): SecretBytes {
  return asSecret(Uint8Array.fromHex(text.replace(/\s+/g, '').replace(/^0x/i, '')))
}
