/** What differs between Node and a browser. `browser.ts` has the same exports. */
import { serialize } from 'node:v8'
import { decodeContext } from '../context-codec.js'

/** Returns what a durable store would read back, and throws for what it could not write. */
export function cloneContext<Context>(context: Context): Context {
  return decodeContext<Context>(serialize(context))
}

let hasWarned = false

export function warnOfMemoryStore(): void {
  const { NODE_ENV = '', CHAINMESH_ALLOW_MEMORY_STORE = '' } = process.env
  if (
    hasWarned ||
    /^\s*(1|true|yes)\s*$/i.test(CHAINMESH_ALLOW_MEMORY_STORE) ||
    !/^\s*(production|staging)\s*$/i.test(NODE_ENV)
  )
    return
  hasWarned = true
  process.emitWarning(
    'A broadcast queue stores its entries in memory, so a restart loses transactions whose outcome is unknown. ' +
      'Pass an LmdbStore as "store", or set CHAINMESH_ALLOW_MEMORY_STORE=1 to suppress this warning.',
    { code: 'CHAINMESH_MEMORY_STORE' }
  )
}
