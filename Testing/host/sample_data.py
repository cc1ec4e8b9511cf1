"""A fake of Slicer's ``SampleData`` module, whose server is a mapping of local files."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import slicer

#: The file that each sample name downloads. Any other download fails.
server_paths = {}


class SampleDataLogic:
    def sourceForSampleName(self, sampleName):
        return SimpleNamespace(
            uris=[sampleName], fileNames=[f"{sampleName}.nii.gz"], checksums=[None]
        )

    def downloadFile(self, uri, destFolderPath, name, checksum=None):
        path = Path(destFolderPath, name)
        if uri not in server_paths:
            raise ValueError(f"Failed to download {uri} to {path}")
        return str(shutil.copyfile(server_paths[uri], path))

    def downloadSamples(self, sampleName):
        """Like the real one, it shows the volume and removes its storage node."""
        source = self.sourceForSampleName(sampleName)
        directory = slicer.mrmlScene.GetCacheManager().GetRemoteCacheDirectory()
        path = self.downloadFile(source.uris[0], directory, source.fileNames[0])
        volume_node = slicer.modules.volumes.logic().AddArchetypeVolume(path, sampleName)
        slicer.mrmlScene.RemoveNode(volume_node.GetStorageNode())
        slicer.util.setSliceViewerLayers(background=volume_node, fit=True)
        return [volume_node]
