from PIL import Image


def write(path, content=None, size=(200, 100)):
    """Text, or else a blank image."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        Image.new("RGB", size).save(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def problems(data):
    return [(problem.file.name, problem.row, problem.action) for problem in data.problems]
