import { isThenable } from '@chainmesh/core/internal'
import { emitWarning } from './emit-warning.js'

/** Throws if a body function returned a promise, whose rejection would otherwise crash the process. */
export function requireSynchronous<Body>(body: Body): Body {
  if (!isThenable(body)) return body
  body.then(undefined, emitWarning)
  throw new TypeError('a body function must be synchronous, but returned a promise')
}
