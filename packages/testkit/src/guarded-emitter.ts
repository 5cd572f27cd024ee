import { emitGuarded, EventEmitter } from '@chainmesh/core'

/**
 * An emitter whose `emit` reports a listener's error and continues. A test can still replace `emit` to alter events.
 */
export class GuardedEmitter<Events extends Record<keyof Events, unknown[]>> extends EventEmitter<Events> {
  override emit(name: string | symbol, ...args: unknown[]): boolean {
    const emitter = this as EventEmitter
    const hasListeners = emitter.listenerCount(name) > 0
    emitGuarded<Record<string, unknown[]>, string>(emitter, name as string, args)
    return hasListeners
  }
}
