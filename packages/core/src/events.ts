import { emitWarning } from '#platform'
import { asError, ChainmeshError } from './errors.js'
import { isThenable } from './thenable.js'
import type { EventEmitter } from '#platform'

/** The listening half of `EventEmitter<Events>`; extend that class to provide it. */
export interface Emits<Events extends Record<keyof Events, unknown[]>> {
  on: ListenerMethod<Events>
  off: ListenerMethod<Events>
}

/**
 * One overload for each event. `EventEmitter`'s methods are not assignable to a single signature that is generic in the
 * event name.
 */
type ListenerMethod<Events extends Record<keyof Events, unknown[]>> = {
  [Name in keyof Events]: (overload: (name: Name, listener: (...args: Events[Name]) => void) => unknown) => void
}[keyof Events] extends (overloads: infer Intersection) => void
  ? Intersection
  : never

// After this many failures of one emitter's listeners, only each 2^n-th is reported, so that they cannot flood the log.
const MAX_CONSECUTIVE_WARNINGS = 16

const failureCounts = new WeakMap<object, number>()

/**
 * Like `emit`, but a listener that throws or rejects affects neither the emitter nor the other listeners. By default
 * its error is emitted as a process warning.
 */
export function emitGuarded<Events extends Record<keyof Events, unknown[]>, Name extends keyof Events & string>(
  emitter: EventEmitter<Events>,
  name: Name,
  args: Events[Name],
  onError: (error: unknown) => void = error => {
    reportListenerFailure(emitter, name, error)
  }
): void {
  for (const listener of (emitter as EventEmitter).rawListeners(name))
    callGuarded(() => listener.apply(emitter, args), onError)
}

/**
 * Wraps a listener that Chainmesh adds to a user's emitter, where an exception would fail the user's `emit` call and
 * skip their listeners.
 */
export function guardListener<Args extends unknown[]>(
  eventName: string,
  listener: (...args: Args) => unknown
): (...args: Args) => void {
  const onError = (error: unknown): void => {
    reportListenerFailure(listener, eventName, error)
  }
  return (...args) => {
    callGuarded(() => listener(...args), onError)
  }
}

/** Emits a warning coded `LISTENER_FAILURE`. Failures are counted, and rate-limited, for each `source`. */
export function reportListenerFailure(source: object, eventName: string, cause: unknown): void {
  const failureCount = (failureCounts.get(source) ?? 0) + 1
  failureCounts.set(source, failureCount)
  if (failureCount > MAX_CONSECUTIVE_WARNINGS && !Number.isInteger(Math.log2(failureCount))) return
  const suffix = failureCount === 1 ? '' : ` (failure ${failureCount})`
  const message = `a listener for "${eventName}" failed: ${asError(cause).message}${suffix}`
  emitWarning(new ChainmeshError('LISTENER_FAILURE', message, { cause }))
}

/**
 * Wraps a user's `onError`, which may itself throw, as a logger does on a full disk. That error becomes a process
 * warning.
 */
export function guardErrorReporter(onError: (error: Error) => unknown): (error: Error) => void {
  return error => {
    callGuarded(
      () => onError(error),
      failure => {
        emitWarning(asError(failure))
      }
    )
  }
}

function callGuarded(callback: () => unknown, onError: (error: unknown) => void): void {
  try {
    const result = callback()
    if (isThenable(result)) result.then(undefined, onError)
  } catch (error) {
    onError(error)
  }
}
