import { once } from 'node:events'

/** Several times the duration of a node's queue flush, and below the kill timeout of common service managers. */
const SHUTDOWN_TIMEOUT_MS = 20_000

/**
 * Returns a signal that aborts on any of `signalNames` or, in a forked process, when the parent disconnects. A repeated
 * signal is ignored, because npm forwards a second SIGINT on Ctrl-C.
 */
export function createShutdownSignal(signalNames: string[] = ['SIGINT', 'SIGTERM', 'SIGHUP']): AbortSignal {
  const controller = new AbortController()
  const onShutdownRequest = (): void => controller.abort()
  for (const name of [...signalNames, 'disconnect']) process.on(name, onShutdownRequest)
  process.channel?.unref()
  controller.signal.addEventListener('abort', () => setTimeout(forceExit, SHUTDOWN_TIMEOUT_MS).unref())
  // The parent may have exited while this process was loading.
  if (process.connected === false) onShutdownRequest()
  return controller.signal
}

export async function waitForAbort(signal: AbortSignal): Promise<void> {
  if (!signal.aborted) await once(signal, 'abort')
}

function forceExit(): void {
  console.error(`error: still not shut down after ${SHUTDOWN_TIMEOUT_MS / 1000} s`)
  process.exit(1)
}
