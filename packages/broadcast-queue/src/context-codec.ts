import { Buffer } from 'node:buffer'
import { DefaultDeserializer } from 'node:v8'

type ViewConstructor = new (buffer: ArrayBufferLike) => ArrayBufferView

// Node documents `_readHostObject` for subclasses, but its type declarations omit it.
const Deserializer = DefaultDeserializer as new (
  bytes: Uint8Array
) => DefaultDeserializer & { _readHostObject(): ArrayBufferView }

/**
 * Node's deserializer returns typed arrays as views of its input or of the buffer pool, which an entry would retain.
 */
class CopyingDeserializer extends Deserializer {
  override _readHostObject(): ArrayBufferView {
    const typedArray = super._readHostObject()
    const buffer = typedArray.buffer.slice(typedArray.byteOffset, typedArray.byteOffset + typedArray.byteLength)
    return Buffer.isBuffer(typedArray) ? Buffer.from(buffer) : new (typedArray.constructor as ViewConstructor)(buffer)
  }
}

/** The inverse of `v8.serialize`. */
export function decodeContext<Context>(bytes: Uint8Array): Context {
  const deserializer = new CopyingDeserializer(bytes)
  deserializer.readHeader()
  return deserializer.readValue() as Context
}
