import { readdir } from 'node:fs/promises'
import { join } from 'node:path'
import { toHex } from '@chainmesh/core'
import type { SnapshotInfo } from '@chainmesh/core'

/** In a chain's directory. */
export const SNAPSHOT_DIRECTORY = 'snapshots'

/** A complete snapshot, a download, and what is deleted on opening. */
export type FileKind = 'snapshot' | 'partial' | 'temporary'

export function getFilePath(directory: string, { height, id }: SnapshotInfo, kind: FileKind): string {
  return join(directory, `${height}-${toHex(id)}.${kind}`)
}

/** Returns paths, each with the height in its name. */
export async function listFiles(directory: string, kind: FileKind): Promise<Array<{ path: string; height: number }>> {
  const names = await readdir(directory).catch((error: unknown) => {
    if (isMissingFileError(error)) return []
    throw error
  })
  // Any other file is the operator's, and must not be deleted.
  const stem = kind === 'temporary' ? '[\\da-f-]{36}' : '\\d+-[\\da-f]{64}'
  return names
    .filter(name => new RegExp(`^${stem}\\.${kind}$`).test(name))
    .map(name => ({ path: join(directory, name), height: Number.parseInt(name) }))
}

export function isMissingFileError(error: unknown): boolean {
  return (error as NodeJS.ErrnoException | undefined)?.code === 'ENOENT'
}
