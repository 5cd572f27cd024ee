/** Reads snapshot files without opening their chain. A complete file never changes, so a node may be running. */
import { constants } from 'node:fs'
import { copyFile, rm } from 'node:fs/promises'
import { join } from 'node:path'
import { ChainmeshError, equalBytes, hasCode, toHex } from '@chainmesh/core'
import { isMissingFileError, listFiles, SNAPSHOT_DIRECTORY } from './file-names.js'
import { SnapshotFile, toSnapshotInfo } from './snapshot-file.js'
import type { SnapshotFileInfo } from './types.js'
import type { SnapshotInfo } from '@chainmesh/core'

/** The snapshots in a chain's `directory`, highest first. */
export async function listSnapshots(directory: string): Promise<SnapshotInfo[]> {
  return (await openSnapshotFiles(directory)).map(({ manifest }) => toSnapshotInfo(manifest))
}

/** Copies a snapshot to the new file `path`, and checks the copy. Rejects with `NOT_FOUND`, `BAD_SNAPSHOT` or `EEXIST`. */
export async function exportSnapshot(directory: string, id: Uint8Array, path: string): Promise<SnapshotInfo> {
  const file = (await openSnapshotFiles(directory)).find(({ manifest }) => equalBytes(manifest.id, id))
  if (file === undefined) throw new ChainmeshError('NOT_FOUND', `${directory} has no snapshot ${toHex(id)}`)
  await copyFile(file.path, path, constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE)
  try {
    const copy = new SnapshotFile(path, file.manifest)
    for await (const _ of copy.readChunks());
    await Promise.all([copy.readSection('genesis'), copy.readSection('anchor')])
  } catch (error) {
    await rm(path)
    throw error
  }
  return toSnapshotInfo(file.manifest)
}

/** Describes an exported file. Rejects with `BAD_SNAPSHOT` or `NEWER_FORMAT`. */
export async function readSnapshotFile(path: string): Promise<SnapshotFileInfo> {
  const file = await SnapshotFile.open(path)
  const { manifest } = file
  return { ...toSnapshotInfo(manifest), network: manifest.network, genesis: await file.readSection('genesis') }
}

/** Highest first. It skips a damaged file, and one that a running node has just deleted. */
export async function openSnapshotFiles(directory: string): Promise<SnapshotFile[]> {
  const files: SnapshotFile[] = []
  for (const { path } of await listFiles(join(directory, SNAPSHOT_DIRECTORY), 'snapshot')) {
    try {
      files.push(await SnapshotFile.open(path))
    } catch (error) {
      if (!isMissingFileError(error) && !hasCode(error, 'BAD_SNAPSHOT')) throw error
    }
  }
  return files.sort((left, right) => right.manifest.height - left.manifest.height)
}
