/** SIGHUP conventionally requests a reload, and is also sent when the terminal closes. */
import { on } from 'node:events'

let sighupEvents: AsyncIterable<unknown> | undefined

/** After the first call, SIGHUP no longer terminates the process. Signals are queued until read from the iterable. */
export function captureSighup(): AsyncIterable<unknown> {
  return (sighupEvents ??= on(process, 'SIGHUP'))
}
