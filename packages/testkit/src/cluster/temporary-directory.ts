import { spawn } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { mkdir } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import type { Stream } from 'node:stream'

/** A directory for processes' data and logs. */
export interface TemporaryDirectory {
  path: string
  /** A pipe that every process which writes in the directory must keep open. */
  lifeline?: Stream
  /** Deletes the directory. Call it once those processes have exited. */
  release(): Promise<void>
}

/**
 * Creates a directory that is deleted even after SIGKILL: a detached process, which receives no signal of this process
 * group, deletes it when every holder of `lifeline` has exited.
 */
export async function temporaryFolder(prefix: string = 'chainmesh-cluster'): Promise<TemporaryDirectory> {
  const path = join(tmpdir(), `${prefix}-${randomBytes(6).toString('hex')}`)
  const program = fileURLToPath(new URL('cleanup-process.js', import.meta.url))
  const cleanupProcess = spawn(process.execPath, [program, path], {
    stdio: ['pipe', 'ignore', 'ignore'],
    detached: true,
    windowsHide: true
  })
  const cleanupExit = once(cleanupProcess, 'exit')
  const releaseDirectory = async (): Promise<void> => {
    cleanupProcess.stdin.destroy()
    await cleanupExit
  }
  await mkdir(path, { mode: 0o700 }).catch(async error => {
    await releaseDirectory()
    throw error
  })
  return { path, lifeline: cleanupProcess.stdin, release: releaseDirectory }
}
