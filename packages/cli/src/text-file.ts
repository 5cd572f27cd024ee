import { open } from 'node:fs/promises'
import { asError, ChainmeshError } from '@chainmesh/core/internal/errors'
import { asSecret } from '@chainmesh/core/internal/secrets'

/** Enough for a config file with 10,000 peers. It also bounds a read from a device such as /dev/zero. */
const MAX_FILE_BYTES = 4 * 1024 * 1024

export interface TextFile {
  /** The contents, without a BOM. */
  text: string
  mode: number
}

/** Reads a UTF-8 file or pipe that may hold a secret. `description` names it in an error. */
export async function readTextFile(file: string, description: string): Promise<TextFile> {
  try {
    await using handle = await open(file)
    // Not `readFile`, which would leave a copy of a pipe's contents in Node's shared buffer pool.
    using bytes = asSecret(new Uint8Array(MAX_FILE_BYTES + 1))
    let byteLength = 0
    for (;;) {
      const { bytesRead } = await handle.read(bytes.subarray(byteLength))
      if (bytesRead === 0) break
      byteLength += bytesRead
      if (byteLength > MAX_FILE_BYTES) throw new Error(`it is longer than ${MAX_FILE_BYTES} bytes`)
    }
    const text = new TextDecoder('utf-8', { fatal: true }).decode(bytes.subarray(0, byteLength))
    return { text, mode: (await handle.stat()).mode }
  } catch (cause) {
    throw new ChainmeshError('BAD_FILE', `cannot read ${description} ${file}: ${asError(cause).message}`, { cause })
  }
}

export function getFirstLine(text: string): string {
  return text.split(/[\r\n]/, 1)[0]!
}
